#pragma once

#include <cstdint>

namespace emulator::detail {

/// Visits each of 0 to count - 1 once, in the order that the tests chose.
class Turns {
 public:
  Turns() = default;
  explicit Turns(int count);

  bool done() const { return left_ == 0; }

  int next() {
    const std::uint32_t turn = at_;
    at_ += step_;
    if (at_ >= count_) at_ -= count_;
    --left_;
    return static_cast<int>(turn);
  }

  /// Goes round again, in the same order.
  void rewind() { left_ = count_; }

 private:
  std::uint32_t count_ = 0;
  std::uint32_t left_ = 0;
  std::uint32_t at_ = 0;
  std::uint32_t step_ = 1;
};

}  // namespace emulator::detail
