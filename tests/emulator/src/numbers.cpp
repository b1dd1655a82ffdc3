#include <bit>
#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "emulator/intrinsics.hpp"

namespace emulator::detail {

float exp2(float x) { return x < -126.0F ? 0.0F : std::exp2(x); }

template <class T>
std::uint32_t pack(float low, float high) {
  const auto bits = [](float x) -> std::uint32_t {
    return std::isnan(x) ? 0x7FFFU : std::bit_cast<std::uint16_t>(T(x));
  };
  return bits(low) | bits(high) << 16U;
}

template std::uint32_t pack<attn::bf16>(float, float);
template std::uint32_t pack<attn::f16>(float, float);

}  // namespace emulator::detail
