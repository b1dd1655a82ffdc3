#pragma once

// Device memory: one mapping, which the host cannot touch unless an `ArenaAccess` exists.

#include <cstddef>
#include <memory>

namespace emulator::detail {

inline constexpr std::size_t kArenaBytes = std::size_t{16} << 30;

/// A range of the arena. Its address is reserved for as long as the object exists, but may be used only while
/// it is live, which streams and graphs decide.
class Allocation {
 public:
  /// Null if the arena is full.
  static std::shared_ptr<Allocation> reserve(std::size_t bytes);

  Allocation(char* begin, std::size_t bytes, std::size_t capacity);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  char* begin() const { return begin_; }
  std::size_t bytes() const { return bytes_; }
  bool live() const { return live_; }

  /// Either way, the bytes become 0xFF.
  void set_live(bool live);

 private:
  char* begin_;
  std::size_t bytes_;
  std::size_t capacity_;
  bool live_ = false;
};

bool in_arena(const void* address);

/// Whether all the bytes lie in one live allocation.
bool is_live(const void* address, std::size_t bytes);

/// The same, but records a fault of `user` if not.
bool require_live(const void* address, std::size_t bytes, const char* user);

/// Opens the arena. Costs two system calls, so one should span as much work as it can.
class ArenaAccess {
 public:
  ArenaAccess();
  ArenaAccess(const ArenaAccess&) = delete;
  ArenaAccess& operator=(const ArenaAccess&) = delete;
  ~ArenaAccess();
};

}  // namespace emulator::detail
