#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/rotation.hpp"
#include "attn/position/coordinates.hpp"
#include "attn/position/rope.hpp"

// RoPE in two or more dimensions. Each pair belongs to one axis, and turns by that coordinate times its
// frequency.

namespace attn {

namespace detail {

struct MultiAxisRopeView {
  RopeView rope;
  const std::int32_t* axes;
  CoordinatesView coordinates;

  ATTN_HD Pairing pairing() const { return rope.pairing(); }
  ATTN_HD double attention_factor() const { return rope.attention_factor(); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const {
    return coordinates(site, axes[pair]) * rope.frequencies[pair];
  }
};

class MultiAxisRope {
 public:
  Pairing pairing() const { return rope_.pairing(); }
  double attention_factor() const { return rope_.attention_factor(); }
  double mla_scale_factor() const { return rope_.mla_scale_factor(); }

  /// Each pair's radians per unit of its axis, and which axis that is.
  const std::vector<double>& frequencies() const { return rope_.frequencies(); }
  const std::vector<std::int32_t>& axes() const { return axes_; }

  /// It leaves out the coordinates, so that a cache can go on under a table that has grown.
  ATTN_DETAIL_ON_USE
  std::uint64_t fingerprint() const {
    std::uint64_t print = detail::fingerprint(rope_);
    for (const std::int32_t axis : axes_) print = hash(print, axis);
    return print;
  }

  template <class Backend>
  MultiAxisRopeView bind(const Backend& backend, const Problem& problem) const {
    return {rope_.bind(backend, problem), lend(backend, axes_), coordinates_.bind(backend, problem)};
  }

 protected:
  template <class AxisOf>
  MultiAxisRope(position::Rope rope, position::Coordinates coordinates, const AxisOf& axis_of)
      : rope_(std::move(rope)), coordinates_(std::move(coordinates)) {
    for (std::int32_t pair = 0; pair < pairing().dim / 2; ++pair) {
      axes_.push_back(static_cast<std::int32_t>(axis_of(pair)));
    }
  }

 private:
  position::Rope rope_;
  position::Coordinates coordinates_;
  std::vector<std::int32_t> axes_;
};

}  // namespace detail

namespace position {

/// 2-D or 3-D RoPE for images, video and point clouds: each axis gets an equal run of pairs, with the whole
/// range of frequencies.
///
/// Formula: with k pairs an axis, pair i turns by coordinate[i / k] * base^(-(i mod k) / k).
///
/// Paper: Heo et al., "Rotary Position Embedding for Vision Transformer", 2024, arXiv:2403.13298.
///
/// Pitfall: adding up vectors that were each rotated by one axis makes logits depend on absolute position.
class AxialRope : public detail::MultiAxisRope {
 public:
  ATTN_DETAIL_ON_USE
  AxialRope(const RopeOptions& options, const Coordinates& coordinates)
      : AxialRope(options, coordinates, pairs_per_axis(options.dim, coordinates.axes())) {}

 private:
  ATTN_DETAIL_ON_USE
  AxialRope(const RopeOptions& options, const Coordinates& coordinates, std::int64_t run)
      : MultiAxisRope(Rope(options,
                           [run](const RopePair& pair) {
                             return std::pow(pair.base, -static_cast<double>(pair.index % run) /
                                                            static_cast<double>(run));
                           }),
                      coordinates, [run](std::int32_t pair) { return pair / run; }) {}

  static std::int64_t pairs_per_axis(std::int64_t dim, std::int64_t axes) {
    if (dim % (2 * axes) != 0) {
      detail::fail<ArgumentError>("position::AxialRope: dim is ", dim, " with ", axes,
                                  " axes; expected a multiple of ", 2 * axes);
    }
    return dim / (2 * axes);
  }
};

/// How many pairs each axis gets. The defaults are Qwen2-VL's; Qwen3-VL has {24, 20, 20, true}.
struct Sections {
  std::int64_t time = 16;
  std::int64_t height = 24;
  std::int64_t width = 24;
  bool alternating = false;  ///< the axes take turns, in place of one run each
};

/// Multimodal RoPE: the frequencies of plain RoPE, shared out among time, height and width. On text it equals
/// plain RoPE.
///
/// Formula: pair i turns by coordinate[axis of i] * base^(-2i / dim). When alternating, the axis is i mod 3
/// while i < 3 * section[i mod 3], and then time.
///
/// Paper: Wang et al., "Qwen2-VL", 2024, arXiv:2409.12191.
///
/// Pitfall: text after an image resumes from the image's coordinates, not from its token count.
class SectionedRope : public detail::MultiAxisRope {
 public:
  ATTN_DETAIL_ON_USE
  SectionedRope(const RopeOptions& options, const Coordinates& coordinates, const Sections& sections = {})
      : SectionedRope(Rope(options), coordinates, sections) {}

  /// With a scaled `Rope`'s frequencies.
  template <std::same_as<Rope> Scaled>
  SectionedRope(const Scaled& rope, const Coordinates& coordinates, const Sections& sections = {})
      : MultiAxisRope(checked(rope, coordinates.axes(), sections), coordinates,
                      [&sections](std::int32_t pair) { return axis_of(pair, sections); }) {}

 private:
  static int axis_of(std::int32_t pair, const Sections& s) {
    if (s.alternating) return pair < 3 * (pair % 3 == 1 ? s.height : s.width) ? pair % 3 : 0;
    if (pair < s.time) return 0;
    return pair < s.time + s.height ? 1 : 2;
  }

  static const Rope& checked(const Rope& rope, std::int64_t axes, const Sections& s) {
    const std::int64_t pairs = rope.pairing().dim / 2;
    const bool fits = s.time >= 0 && s.height >= 0 && s.width >= 0 && s.time <= pairs &&
                      s.height <= pairs - s.time && s.width == pairs - s.time - s.height;
    if (!fits) {
      detail::fail<ArgumentError>("position::SectionedRope: the sections are ", s.time, ", ", s.height,
                                  " and ", s.width, "; expected them to add up to the ", pairs, " pairs");
    }
    if (axes != 3 && (axes != 2 || s.width != 0)) {
      detail::fail<ShapeError>("position::SectionedRope: the coordinates have ", axes,
                               " axes; expected 3, or 2 if the last section is empty");
    }
    if (rope.follows_length()) {
      detail::fail<ArgumentError>(
          "position::SectionedRope: the scaling follows the length; expected a fixed one, as Rope::at_length "
          "gives");
    }
    return rope;
  }
};

}  // namespace position
}  // namespace attn
