#pragma once

#include <cstdint>
#include <initializer_list>

#include "attn/core/bit_cast.hpp"
#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/random.hpp"

namespace attn::detail {

inline void check_pairing(const char* operation, Pairing pairing, std::int64_t head_dim) {
  if (pairing.dim < 0 || pairing.dim % 2 != 0 || pairing.dim > head_dim) {
    fail<ShapeError>(operation, ": the rotation's dim is ", pairing.dim, " and a head has ", head_dim,
                     " dimensions; expected an even dim no larger than the head");
  }
}

/// Turns (x, y) in double, rounding once.
template <class T>
ATTN_HD ATTN_DETAIL_INLINE void turn_pair(double angle, double x, double y, T& to_x, T& to_y) {
  const CosSin turn = cos_sin(angle);
  to_x = convert<T>(x * turn.cos - y * turn.sin);
  to_y = convert<T>(x * turn.sin + y * turn.cos);
}

/// Turns `Count` pairs from `first`. The fixed count lets -O2 vectorise both loops.
template <int Count, bool Interleaved, class R, class T>
ATTN_HD ATTN_DETAIL_INLINE void rotate_pairs(const R& rotation, std::int32_t position, int first, int pairs,
                                             T* row) {
  constexpr std::int64_t kStep = Interleaved ? 2 : 1;
  T* const xs = row + kStep * first;
  T* const ys = xs + (Interleaved ? 1 : pairs);
  double angles[Count];
  for (int i = 0; i < Count; ++i) angles[i] = rotation.angle(first + i, position);
  ATTN_DETAIL_INDEPENDENT
  for (int i = 0; i < Count; ++i) {
    turn_pair(angles[i], convert<double>(xs[kStep * i]), convert<double>(ys[kStep * i]), xs[kStep * i],
              ys[kStep * i]);
  }
}

/// Rotates one contiguous row in place, in double, rounding once. Out of line, so that a key gets the same
/// bits whichever caller rotates it.
template <class R, class T>
[[gnu::noinline]] ATTN_HD void rotate_row(const R& rotation, std::int32_t position, T* row) {
  constexpr int kBlock = 16;
  const Pairing pairing = rotation.pairing();
  const int pairs = pairing.dim / 2;
  int pair = 0;
  if (pairing.interleaved) {
    for (; pair + kBlock <= pairs; pair += kBlock)
      rotate_pairs<kBlock, true>(rotation, position, pair, pairs, row);
    for (; pair < pairs; ++pair) rotate_pairs<1, true>(rotation, position, pair, pairs, row);
  } else {
    for (; pair + kBlock <= pairs; pair += kBlock)
      rotate_pairs<kBlock, false>(rotation, position, pair, pairs, row);
    for (; pair < pairs; ++pair) rotate_pairs<1, false>(rotation, position, pair, pairs, row);
  }
}

/// The same for one lane's share of the pairs.
template <class R, class T>
ATTN_HD ATTN_DETAIL_INLINE void rotate_row(const R& rotation, std::int32_t position, T* row, Lane lane) {
  if (lane.step == 1) return rotate_row(rotation, position, row);
  const Pairing pairing = rotation.pairing();
  for (int pair = lane.first; pair < pairing.dim / 2; pair += lane.step) {
    if (pairing.interleaved) {
      rotate_pairs<1, true>(rotation, position, pair, pairing.dim / 2, row);
    } else {
      rotate_pairs<1, false>(rotation, position, pair, pairing.dim / 2, row);
    }
  }
}

/// Tells rotations apart by what they do, so that a user's own needs no identity of its own. 0 for none.
template <class R>
std::uint64_t fingerprint(const R& rotation) {
  const Pairing pairing = rotation.pairing();
  if (pairing.dim == 0) return 0;
  std::uint64_t print = hash(pairing.dim, pairing.interleaved);
  for (std::int32_t pair = 0; pair < pairing.dim / 2; ++pair) {
    for (const std::int32_t position : {1, 1000003}) {
      print =
          hash(print, detail::bit_cast<std::uint64_t>(static_cast<double>(rotation.angle(pair, position))));
    }
  }
  return print | 1U;
}

}  // namespace attn::detail
