#include "banks.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "grid.hpp"
#include "status.hpp"

namespace emulator::detail {
namespace {

constexpr int kBytesPerPass = 128;

struct SiteLog {
  std::int64_t BankConflicts::*kind;
  int bytes;
  CallSite site;
  std::array<std::size_t, kWarpSize> visits{};
  std::vector<std::array<int, kWarpSize>> instructions{};
};

}  // namespace

bool logging_accesses = false;

int conflicts_among(std::span<const int> offsets, int bytes) {
  std::array<int, kWarpSize>
      passes{};  // By an access's first bank: aligned ones overlap wholly or not at all.
  int most = 1;
  for (auto offset = offsets.begin(); offset != offsets.end(); ++offset) {
    const bool is_broadcast = std::find(offsets.begin(), offset, *offset) != offset;
    if (*offset < 0 || is_broadcast) continue;
    most = std::max(most, ++passes[static_cast<std::size_t>(*offset % kBytesPerPass / bytes)]);
  }
  return most - 1;
}

void log_access(std::int64_t BankConflicts::*kind, int offset, int bytes, CallSite site) {
  auto& logs = immortal<std::vector<SiteLog>>();
  auto log = std::find_if(logs.begin(), logs.end(), [&](const SiteLog& other) {
    return other.site == site && other.kind == kind && other.bytes == bytes;
  });
  if (log == logs.end()) log = logs.insert(log, {kind, bytes, site});
  const std::size_t visit = log->visits[lane()]++;
  if (visit == log->instructions.size()) log->instructions.emplace_back().fill(-1);
  log->instructions[visit][lane()] = offset;
}

void count_logged_conflicts() {
  auto& logs = immortal<std::vector<SiteLog>>();
  for (const SiteLog& log : logs) {
    const auto lanes_per_pass = static_cast<std::size_t>(kBytesPerPass / log.bytes);
    for (const auto& offsets : log.instructions) {
      for (std::size_t first = 0; first < offsets.size(); first += lanes_per_pass) {
        tally.bank_conflicts.*log.kind += conflicts_among({&offsets[first], lanes_per_pass}, log.bytes);
      }
    }
  }
  logs.clear();
}

}  // namespace emulator::detail

void emulator::count_all_bank_conflicts(bool on) { detail::logging_accesses = on; }
