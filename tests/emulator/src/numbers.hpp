#pragma once

#include <cstring>

#include "attn/core/element.hpp"

namespace emulator::detail {

using Floats [[gnu::vector_size(16)]] = float;

inline Floats load_floats(const float* from) {
  Floats four;
  std::memcpy(&four, from, sizeof(four));
  return four;
}

// A copy of its own in each file: the linker must not hand an inner loop the sanitizers' slow one.
template <class T>
[[gnu::flatten]] static float widen(T value) {
  return static_cast<float>(value);
}

}  // namespace emulator::detail
