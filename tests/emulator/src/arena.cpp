#include "arena.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "asan.hpp"
#include "emulator/control.hpp"
#include "status.hpp"

namespace emulator::detail {
namespace {

constexpr std::size_t kHugePage = 2 << 20;
constexpr std::size_t kAlignment = 256;  // Also the least gap between allocations.
constexpr std::size_t kQuarantineBytes = 16 << 20;

std::size_t round_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit * unit; }

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

class Arena {
 public:
  Arena() {
    void* mapping =
        mmap(nullptr, kArenaBytes + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) die("cannot map device memory");
    base_ = static_cast<char*>(mapping) + (round_up(number(mapping), kHugePage) - number(mapping));
#if defined(MADV_HUGEPAGE)
    madvise(base_, kArenaBytes, MADV_HUGEPAGE);  // mprotect visits every page.
#endif
    extend(kAlignment);
  }

  bool contains(const void* address) const { return number(address) - number(base_) < kArenaBytes; }

  /// Empty if there is no room.
  std::span<char> take(std::size_t bytes) {
    const std::size_t capacity = round_up(bytes, kAlignment) + kAlignment;
    if (const auto fit = spare_.lower_bound(capacity); fit != spare_.end() && fit->first <= 2 * capacity) {
      const std::span range(fit->second, fit->first);
      spare_.erase(fit);
      return range;
    }
    return capacity <= kArenaBytes - used_ ? extend(capacity) : std::span<char>();
  }

  /// Ranges rest before they are reused, so that a stale pointer finds nothing live.
  void give_back(std::span<char> range) {
    for (; quarantined_bytes_ > kQuarantineBytes; quarantine_.pop_front()) {
      spare_.emplace(quarantine_.front().size(), quarantine_.front().data());
      quarantined_bytes_ -= quarantine_.front().size();
    }
    quarantine_.push_back(range);
    quarantined_bytes_ += range.size();
  }

  /// Put off while the arena is closed, when nobody can tell.
  void poison(std::span<char> range, bool addressable) {
    if (accesses_ == 0) {
      unfilled_.push_back({range, addressable});
      return;
    }
    set_addressable(range.data(), range.size(), true);
    std::memset(range.data(), 0xFF, range.size());
    if (!addressable) set_addressable(range.data(), range.size(), false);
  }

  void open() {
    if (accesses_++ > 0) return;
    protect(PROT_READ | PROT_WRITE);
    for (const Fill& fill : unfilled_) poison(fill.range, fill.addressable);
    unfilled_.clear();
  }

  void close() {
    if (--accesses_ == 0) protect(PROT_NONE);
  }

 private:
  struct Fill {
    std::span<char> range;
    bool addressable;
  };

  std::span<char> extend(std::size_t bytes) {
    const std::span range(base_ + used_, bytes);
    const std::size_t old_end = round_up(used_, kHugePage);
    used_ += bytes;
    set_addressable(base_ + old_end, round_up(used_, kHugePage) - old_end, false);
    return range;
  }

  void protect(int rights) const {
    if (mprotect(base_, round_up(used_, kHugePage), rights) != 0) die("cannot protect device memory");
  }

  char* base_ = nullptr;
  std::size_t used_ = 0;
  int accesses_ = 0;
  std::vector<Fill> unfilled_;
  std::deque<std::span<char>> quarantine_;
  std::size_t quarantined_bytes_ = 0;
  std::multimap<std::size_t, char*> spare_;
};

/// Sizes by first address, highest first, so that `lower_bound` finds the range around an address.
using LiveRanges = std::map<std::uintptr_t, std::size_t, std::greater<>>;

}  // namespace

std::shared_ptr<Allocation> Allocation::reserve(std::size_t bytes) {
  if (bytes > kArenaBytes) return nullptr;
  const std::span<char> range = immortal<Arena>().take(bytes);
  if (range.empty()) return nullptr;
  immortal<Arena>().poison(range.subspan(bytes / 8 * 8, kAlignment), false);  // What an overrun reads.
  return std::make_shared<Allocation>(range.data(), bytes, range.size());
}

Allocation::Allocation(char* begin, std::size_t bytes, std::size_t capacity)
    : begin_(begin), bytes_(bytes), capacity_(capacity) {}

Allocation::~Allocation() {
  if (live_) set_live(false);
  immortal<Arena>().give_back({begin_, capacity_});
}

void Allocation::set_live(bool live) {
  live_ = live;
  if (live) {
    immortal<LiveRanges>()[number(begin_)] = bytes_;
  } else {
    immortal<LiveRanges>().erase(number(begin_));
  }
  immortal<Arena>().poison({begin_, bytes_}, live);
}

bool in_arena(const void* address) { return immortal<Arena>().contains(address); }

bool is_live(const void* address, std::size_t bytes) {
  const auto& ranges = immortal<LiveRanges>();
  const auto range = ranges.lower_bound(number(address));
  return range != ranges.end() && bytes <= range->second &&
         number(address) - range->first <= range->second - bytes;
}

bool require_live(const void* address, std::size_t bytes, const char* user) {
  if (is_live(address, bytes)) return true;
  record_fault(std::string(user) + ": " + std::to_string(bytes) + " bytes lie outside every live allocation");
  return false;
}

ArenaAccess::ArenaAccess() { immortal<Arena>().open(); }
ArenaAccess::~ArenaAccess() { immortal<Arena>().close(); }

}  // namespace emulator::detail

emulator::SparseMemory::SparseMemory(std::size_t bytes)
    : data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      bytes_(bytes) {
  if (data_ == MAP_FAILED) detail::die("cannot map sparse memory");
  detail::immortal<detail::LiveRanges>()[detail::number(data_)] = bytes;
}

emulator::SparseMemory::~SparseMemory() {
  detail::immortal<detail::LiveRanges>().erase(detail::number(data_));
  munmap(data_, bytes_);
}
