#pragma once

#include "attn/core/macros.hpp"

namespace attn::detail {

/// `std::bit_cast`, which nvcc lets kernels call only under an experimental flag.
template <class To, class From>
ATTN_HD ATTN_DETAIL_INLINE constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

}  // namespace attn::detail
