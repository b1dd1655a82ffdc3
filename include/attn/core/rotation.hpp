#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include "attn/core/bit_cast.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/random.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"

namespace attn {

/// Which of a head's dimensions a rotation turns, and how they pair up.
struct Pairing {
  std::int32_t dim = 0;      ///< the first `dim` dimensions turn; 0 turns none
  bool interleaved = false;  ///< pairs (2i, 2i + 1) in place of (i, i + dim / 2)

  bool operator==(const Pairing&) const = default;
};

namespace detail {

template <class R>
concept TurnsByPosition = requires(const R& rotation, std::int32_t pair, std::int32_t position) {
  { rotation.angle(pair, position) } -> std::convertible_to<double>;
};

template <class R>
concept TurnsBySite = requires(const R& rotation, std::int32_t pair, RotarySite site) {
  { rotation.angle(pair, site) } -> std::convertible_to<double>;
};

template <class R>
concept TurnsOnceBound = requires(const R& rotation, const HostLender& backend, const Problem& problem) {
  rotation.bind(backend, problem);
  { rotation.fingerprint() } -> std::convertible_to<std::uint64_t>;
};

}  // namespace detail

/// A position encoder that turns pairs of dimensions of Q and K: `Pairing pairing() const`, and
/// `double angle(int pair, int position) const` in radians, or `angle(int pair, RotarySite) const`.
///
/// Optional members:
/// - `double attention_factor() const` multiplies the turned pairs of both Q and K.
/// - `bool follows_length() const` says that `bind` reads `Problem::length`. Caches then keep keys unrotated.
/// - `std::uint64_t fingerprint() const` lets a cache tell this rotation from others. Without it, a cache
///   compares the first head's angles at position 1 and at its last one. With it, only what `bind` returns
///   needs `angle`.
/// - `double mla_scale_factor() const` multiplies the default scale of latent attention.
template <class R>
concept Rotation = requires(const R& rotation) {
  { rotation.pairing() } -> std::same_as<Pairing>;
  requires detail::TurnsByPosition<R> || detail::TurnsBySite<R> || detail::TurnsOnceBound<R>;
};

namespace detail {

struct NoRotation {
  ATTN_HD static Pairing pairing() { return {}; }
  ATTN_HD static double angle(std::int32_t /*pair*/, std::int32_t /*position*/) { return 0; }
};

ATTN_DETAIL_EITHER_SIDE
template <class R>
ATTN_HD ATTN_DETAIL_INLINE double angle_of(const R& rotation, std::int32_t pair, RotarySite site) {
  if constexpr (TurnsByPosition<R>) {
    return rotation.angle(pair, site.position);
  } else {
    return rotation.angle(pair, site);
  }
}

ATTN_DETAIL_EITHER_SIDE
template <class R>
ATTN_HD ATTN_DETAIL_INLINE double attention_factor_of(const R& rotation) {
  if constexpr (requires { rotation.attention_factor(); }) {
    return rotation.attention_factor();
  } else {
    static_assert(
        !requires(R & changeable) { changeable.attention_factor; } &&
            !requires(R & changeable) { changeable.attention_factor(); },
        "attn: a rotation's attention_factor must be `double attention_factor() const`; mind the const");
    return 1;
  }
}

template <class R>
bool follows_length(const R& rotation) {
  if constexpr (requires { rotation.follows_length(); }) {
    return rotation.follows_length();
  } else {
    static_assert(
        !requires(R & changeable) { changeable.follows_length; } &&
            !requires(R & changeable) { changeable.follows_length(); },
        "attn: a rotation's follows_length must be `bool follows_length() const`; mind the const");
    return false;
  }
}

template <class R>
double mla_scale_factor_of(const R& rotation) {
  if constexpr (requires { rotation.mla_scale_factor(); }) {
    return rotation.mla_scale_factor();
  } else {
    static_assert(
        !requires(R & changeable) { changeable.mla_scale_factor; } &&
            !requires(R & changeable) { changeable.mla_scale_factor(); },
        "attn: a rotation's mla_scale_factor must be `double mla_scale_factor() const`; mind the const");
    return 1;
  }
}

inline std::uint64_t fold_in(std::uint64_t print, double value) {
  return hash(print, detail::bit_cast<std::uint64_t>(value));
}

/// Tells rotations apart by what they do, so that a user's own needs no identity of its own. 0 for none. It
/// asks about no position after `last`, where a rotation's table may end.
template <class R>
std::uint64_t fingerprint(const R& rotation, std::int32_t last = 1) {
  const Pairing pairing = rotation.pairing();
  if (pairing.dim == 0) return 0;
  std::uint64_t print = fold_in(hash(pairing.dim, pairing.interleaved, follows_length(rotation)),
                                attention_factor_of(rotation));
  if constexpr (requires { rotation.fingerprint(); }) {
    print = hash(print, static_cast<std::uint64_t>(rotation.fingerprint()));
  } else {
    static_assert(
        !requires(R & changeable) { changeable.fingerprint(); },
        "attn: a rotation's fingerprint() must be const");
    for (std::int32_t pair = 0; last >= 0 && pair < pairing.dim / 2; ++pair) {
      for (const std::int32_t position : {smaller(1, last), last}) {
        print = fold_in(print, angle_of(rotation, pair, {.position = position}));
      }
    }
  }
  return print | 1U;
}

}  // namespace detail
}  // namespace attn
