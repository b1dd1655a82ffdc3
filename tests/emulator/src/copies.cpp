#include "copies.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

#include "arena.hpp"
#include "grid.hpp"
#include "shared.hpp"
#include "status.hpp"

namespace emulator::detail {
namespace {

struct Copy {
  int offset;
  int later_commits;
  const void* from;  // Null for zeros.
  CallSite site;
};

using CopiesByThread = std::array<std::vector<Copy>, kMaxThreads>;

std::vector<Copy>& own_copies() {
  return immortal<CopiesByThread>()[static_cast<std::size_t>(coordinates.thread)];
}

void check_aligned(const void* address, std::size_t bytes, CallSite site) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0) {
    abandon_kernel(site, "misaligned access to %zu global bytes at %p", bytes, address);
  }
}

void check_live(const void* address, std::size_t bytes, CallSite site) {
  if (!is_live(address, bytes)) {
    abandon_kernel(site, "%zu bytes at %p lie outside every live allocation", bytes, address);
  }
}

}  // namespace

int copies_in_flight = 0;

void* global_to_write(void* address, std::size_t bytes, CallSite site) {
  check_aligned(address, bytes, site);
  check_live(address, bytes, site);
  return address;
}

void copy_async(int offset, const void* from, bool valid, CallSite site) {
  check_aligned(from, 16, site);
  if (valid) check_live(from, 16, site);
  start_shared_copy(offset, site);
  own_copies().push_back({offset, 0, valid ? from : nullptr, site});
  ++copies_in_flight;
  ++tally.async_copies;
}

void commit_copies() {
  for (Copy& copy : own_copies()) ++copy.later_commits;
}

void wait_copies(int pending) {
  std::vector<Copy>& copies = own_copies();
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->later_commits > pending; ++copy) {
    void* to = finish_shared_copy(copy->offset);
    if (copy->from) {
      std::memcpy(to, copy->from, 16);
    } else {
      std::memset(to, 0, 16);
    }
    --copies_in_flight;
  }
  copies.erase(copies.begin(), copy);
}

void require_no_copies_in_flight() {
  if (!own_copies().empty())
    abandon_kernel(own_copies().front().site, "the thread ended with a copy in flight");
}

void forget_copies() {
  for (std::vector<Copy>& copies : immortal<CopiesByThread>()) copies.clear();
  copies_in_flight = 0;
}

}  // namespace emulator::detail
