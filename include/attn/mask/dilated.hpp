#pragma once

#include <cstdint>

#include "attn/core/compose.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/strided.hpp"
#include "attn/mask/two_sided_window.hpp"

namespace attn {

namespace detail {

using DilatedWindow = mask::Both<mask::TwoSidedWindow, mask::Strided>;

/// The window ends on a visible key, which makes the intersection's `classify` exact.
inline DilatedWindow dilated_window(const char* name, std::int64_t width, std::int64_t stride) {
  check_mask_width(name, width);
  const mask::Strided strided(mask_parameter(name, "stride", stride, 1));
  return {mask::TwoSidedWindow{smaller<std::int64_t>(width - 1, UINT32_MAX) * stride + 1}, strided};
}

}  // namespace detail

namespace mask {

struct DilatedOptions {
  std::int64_t width = 0;  ///< keys seen on one side, the query's own included
  std::int64_t stride = 1;
};

/// A two-sided window with gaps: as many keys as `TwoSidedWindow{width}`, `stride` positions apart.
///
/// Formula: visible when (q_pos - k_pos) mod stride = 0 and |q_pos - k_pos| < width * stride.
///
/// Paper: Beltagy et al., "Longformer: The Long-Document Transformer", 2020, arXiv:2004.05150.
///
/// Pitfall: `width` counts keys, not positions. The time follows the positions spanned.
class Dilated {
 public:
  explicit Dilated(const DilatedOptions& options)
      : window_(detail::dilated_window("mask::Dilated", options.width, options.stride)) {}

  ATTN_HD bool operator()(Site site) const { return window_(site); }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return window_.classify(tile); }

 private:
  detail::DilatedWindow window_;
};

}  // namespace mask
}  // namespace attn
