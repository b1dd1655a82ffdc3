#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "attn/library.hpp"

// The suite's specs. They vary at run time, so that a backend compiles only two for each element type.

/// Reads every field of a site, and has no `classify`.
struct Speckle {
  ATTN_HD bool operator()(attn::Site s) const {
    const std::int32_t mix =
        s.batch + 2 * s.head + 3 * s.kv_head + s.q_pos + 5 * s.k_pos + 7 * s.q_index + 9 * s.k_index;
    return mix % 3 != 0 || s.k_pos % 7 == 3;
  }
};

/// Even heads see the first `width` keys, and odd ones the rest: tiles that differ within a group.
struct ByHead {
  std::int32_t width;

  ATTN_HD bool operator()(attn::Site s) const { return (s.k_index < width) == (s.head % 2 == 0); }

  ATTN_HD attn::Coverage classify(const attn::TileBounds& tile) const {
    if (tile.k_index.min < width && tile.k_index.max >= width) return attn::Coverage::Partial;
    return (tile.k_index.min < width) == (tile.head % 2 == 0) ? attn::Coverage::Full : attn::Coverage::Empty;
  }
};

struct Tilt {
  ATTN_HD float operator()(float score, attn::Site s) const {
    return score + 0.125F * static_cast<float>((s.head + s.q_pos + 3 * s.k_pos + s.k_index) & 7);
  }
};

enum class MaskKind : std::uint8_t {
  None,
  Causal,
  Window,
  Speckle,
  CausalSpeckle,
  NotWindow,
  WindowOrFuture,
  ByHead
};
inline constexpr int kMaskKinds = 8;

struct AnyMask {
  MaskKind kind = MaskKind::None;
  std::int32_t width = 1;

  ATTN_HD bool operator()(attn::Site s) const {
    return with_mask([s](auto mask) { return mask(s); });
  }

  ATTN_HD attn::Coverage classify(const attn::TileBounds& tile) const {
    return with_mask([&tile](auto mask) { return attn::detail::classify(mask, tile); });
  }

  template <class Use>
  ATTN_HD auto with_mask(const Use& use) const -> decltype(use(Speckle{})) {
    using attn::mask::Causal;
    using attn::mask::Window;
    switch (kind) {
      case MaskKind::None:
        return use(attn::detail::NoMask{});
      case MaskKind::Causal:
        return use(Causal{});
      case MaskKind::Window:
        return use(Window{width});
      case MaskKind::Speckle:
        return use(Speckle{});
      case MaskKind::CausalSpeckle:
        return use(decltype(Causal{} & Speckle{}){});
      case MaskKind::NotWindow:
        return use(decltype(!Window{}){{width}});
      case MaskKind::WindowOrFuture:
        return use(decltype(Window{} | !Causal{}){{{{width}}, {}}});
      default:
        return use(ByHead{width});
    }
  }
};

/// How q, k, v and the output lie in the backend's memory.
enum class Layout : std::uint8_t { Packed, TokenMajor, ChannelMajor, Misaligned };

struct Recipe {
  AnyMask mask = {};
  std::int64_t rotary = 0;  ///< above 0, also asks for ALiBi, a soft cap and a user's modifier
  bool interleaved = false;
  std::optional<double> scale = {};
  Layout layout = Layout::Packed;
  std::optional<double> sink = {};  ///< the first head's sink logit; each later head's is 1 less

  template <class S>
  S with_sinks(const S& spec, std::int64_t heads) const {
    if (!sink) return spec;
    std::vector<double> logits;
    for (std::int64_t head = 0; head < heads; ++head) logits.push_back(*sink - static_cast<double>(head));
    return spec.score(attn::score::Sinks(logits));
  }

  auto masked() const {
    const auto spec = attn::spec().mask(mask);
    return scale ? spec.scale(*scale) : spec;
  }

  auto modified(std::int64_t heads) const {
    return with_sinks(masked(), heads)
        .position(attn::position::Alibi{heads})
        .score(attn::score::SoftCap{5})
        .score(Tilt{});
  }

  auto everything(std::int64_t heads) const {
    return modified(heads).position(attn::position::Rope{{.dim = rotary, .interleaved = interleaved}});
  }
};

inline constexpr Recipe kUnmasked{};
inline constexpr Recipe kCausal{{MaskKind::Causal}};

/// Query counts that take each backend's decode kernel, and its prefill kernel.
inline constexpr std::int64_t kQueryCounts[] = {2, 192};
