#include "shared.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

#include "banks.hpp"
#include "grid.hpp"

namespace emulator::detail {
namespace {

// Each word bears a stamp of its latest write and one of its latest read. A stamp is `epoch` plus who did it.
// A barrier raises `epoch`, so that all older stamps lapse without being visited.
using Stamp = std::int32_t;
constexpr Stamp kAdder = kMaxThreads;        // Plus the one thread that has added atomically.
constexpr Stamp kSeveral = 2 * kMaxThreads;  // More than one reader, or more than one adder.
constexpr Stamp kEpochStep = 4 * kMaxThreads;
constexpr Stamp kInFlight =
    std::numeric_limits<Stamp>::max() - kEpochStep + 1;  // An epoch that never lapses.

constexpr int kWords = kMaxSharedBytes / 4;

alignas(128) unsigned char memory[kMaxSharedBytes];
alignas(16) Stamp writes[kWords];
alignas(16) Stamp reads[kWords];
Stamp epoch = kEpochStep;
int size = 0;

Stamp own_stamp() { return epoch + coordinates.thread; }

template <int Bytes>
void check_address(int offset, CallSite site) {
  if (offset < 0 || offset > size - Bytes) {
    abandon_kernel(site, "%d bytes at offset %d lie outside shared memory, which has %d", Bytes, offset,
                   size);
  }
  if (offset % Bytes != 0) abandon_kernel(site, "misaligned access to %d shared bytes at %d", Bytes, offset);
}

/// Faults if a word's stamp is from this epoch and someone else's.
[[gnu::noinline]] void check_each(const Stamp* stamps, int offset, int bytes, Stamp own, CallSite site) {
  const char* verb = stamps == writes ? "wrote" : "read";
  for (int at = offset; at < offset + bytes; at += 4) {
    const Stamp stamp = stamps[at / 4];
    if (stamp < epoch || stamp == own || stamp == own + kAdder) continue;
    const int thread = stamp % kMaxThreads;
    if (stamp >= kInFlight) {
      abandon_kernel(site, "race on shared offset %d: a copy by thread %d is in flight", at, thread);
    }
    if (stamp == epoch + kSeveral) {
      abandon_kernel(site, "race on shared offset %d: other threads %s it since the last barrier", at, verb);
    }
    abandon_kernel(site, "race on shared offset %d: thread %d %s it since the last barrier", at, thread,
                   verb);
  }
}

/// The common case, in which every stamp has lapsed, takes one comparison.
template <int Bytes>
void check_stamps(const Stamp* stamps, int offset, Stamp own, CallSite site) {
  const Stamp* first = stamps + static_cast<unsigned>(offset) / 4;
  Stamp latest = first[0];
#pragma GCC unroll 4
  for (int i = 1; i < Bytes / 4; ++i) latest = std::max(latest, first[i]);
  if (latest >= epoch) check_each(stamps, offset, Bytes, own, site);
}

template <int Bytes>
void note_read(int offset, Stamp reader, CallSite site) {
  check_address<Bytes>(offset, site);
  check_stamps<Bytes>(writes, offset, reader, site);
  const Stamp now = epoch;
  Stamp* first = reads + static_cast<unsigned>(offset) / 4;
  for (int i = 0; i < Bytes / 4; ++i) {
    const Stamp earlier = first[i] < now ? reader : first[i];
    first[i] = earlier == reader ? reader : now + kSeveral;
  }
}

template <int Bytes>
void note_write(int offset, Stamp stamp, CallSite site) {
  check_address<Bytes>(offset, site);
  check_stamps<Bytes>(writes, offset, own_stamp(), site);
  check_stamps<Bytes>(reads, offset, own_stamp(), site);
  std::fill_n(writes + offset / 4, Bytes / 4, stamp);
}

}  // namespace

void start_shared_memory(int bytes) {
  size = bytes;
  std::memset(memory, 0xFF, static_cast<std::size_t>(bytes));
  order_shared_accesses();
}

void order_shared_accesses() {
  epoch += kEpochStep;
  if (epoch < kInFlight) return;
  std::replace_if(
      writes, writes + kWords, [](Stamp stamp) { return stamp < kInFlight; }, 0);
  std::fill_n(reads, kWords, 0);
  epoch = kEpochStep;
}

void forget_shared_accesses() { std::fill_n(writes, kWords, 0); }

template <int Bytes>
const void* shared_to_read(int offset, CallSite site) {
  note_read<Bytes>(offset, own_stamp(), site);
  if (logging_accesses) log_access(&BankConflicts::load, offset, Bytes, site);
  return memory + offset;
}

template <int Bytes>
void* shared_to_write(int offset, CallSite site) {
  note_write<Bytes>(offset, own_stamp(), site);
  if (logging_accesses) log_access(&BankConflicts::store, offset, Bytes, site);
  return memory + offset;
}

template const void* shared_to_read<4>(int, CallSite);
template const void* shared_to_read<8>(int, CallSite);
template const void* shared_to_read<16>(int, CallSite);
template void* shared_to_write<4>(int, CallSite);
template void* shared_to_write<8>(int, CallSite);
template void* shared_to_write<16>(int, CallSite);

const void* shared_row_to_read(int offset, CallSite site) {
  constexpr Stamp kNobody = -kAdder - 1;  // Even the lane that names the row must not have written it.
  check_address<16>(offset, site);
  check_stamps<16>(writes, offset, kNobody, site);
  std::fill_n(reads + offset / 4, 4, epoch + kSeveral);
  return memory + offset;
}

void add_shared(int offset, int amount, CallSite site) {
  check_address<4>(offset, site);
  check_stamps<4>(reads, offset, own_stamp(), site);
  Stamp& stamp = writes[offset / 4];
  if (stamp < epoch + kAdder || stamp >= kInFlight) check_stamps<4>(writes, offset, own_stamp(), site);
  if (stamp < epoch) {
    stamp = own_stamp() + kAdder;
  } else if (stamp != own_stamp() && stamp != own_stamp() + kAdder) {
    stamp = epoch + kSeveral;
  }
  std::uint32_t sum = 0;
  std::memcpy(&sum, memory + offset, 4);
  sum += static_cast<std::uint32_t>(amount);
  std::memcpy(memory + offset, &sum, 4);
}

void start_shared_copy(int offset, CallSite site) {
  note_write<16>(offset, kInFlight + coordinates.thread, site);
  if (logging_accesses) log_access(&BankConflicts::async_copy, offset, 16, site);
  std::memset(memory + offset, 0xFF, 16);
}

void* finish_shared_copy(int offset) {
  std::fill_n(writes + offset / 4, 4, own_stamp());
  return memory + offset;
}

}  // namespace emulator::detail
