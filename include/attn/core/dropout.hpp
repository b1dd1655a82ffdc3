#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/random.hpp"
#include "attn/core/site.hpp"

namespace attn {

/// Zeroes weights at random after the softmax, and raises the others to keep the mean. `lse` is unchanged.
///
/// Formula: a weight is kept, times 1 / (1 - rate), where uniform(seed, batch, head, q_pos, k_pos) >= rate.
///
/// Paper: Srivastava et al., "Dropout", JMLR 15, 2014.
///
/// Pitfall: the pattern depends on those five numbers alone, so give each layer and each step a `seed` of
/// its own. Tokens that share a position share their draws.
struct Dropout {
  double rate = 0;
  std::uint64_t seed = 0;
};

/// What a spec's last step, `.dropout()`, gives. It is a type of its own, so that an operation that would
/// ignore the dropout does not compile.
template <class S>
class [[nodiscard]] DropoutSpec {
 public:
  DropoutSpec(S spec, const Dropout& dropout) : spec_(std::move(spec)), dropout_(dropout) {
    if (std::isnan(dropout.rate) || dropout.rate < 0 || dropout.rate > 1) {
      detail::fail<ArgumentError>("spec: dropout's rate is ", dropout.rate, "; expected 0 to 1");
    }
  }

  const S& without_dropout() const { return spec_; }
  const Dropout& dropout() const { return dropout_; }

 private:
  S spec_;
  Dropout dropout_;
};

namespace detail {

/// `Dropout` as kernels hold it.
struct Draws {
  std::uint64_t seed = 0;
  std::int32_t least_kept = 0;  ///< of `uniform`'s 2^24 values
  double gain = 1;              ///< on the weights that are kept

  static Draws of(const Dropout& dropout) {
    return {dropout.seed, static_cast<std::int32_t>(std::ceil(dropout.rate * 0x1p24)),
            dropout.rate < 1 ? 1 / (1 - dropout.rate) : 0};
  }

  ATTN_HD bool drops() const { return least_kept > 0; }

  /// The generator's state once it has taken all but the key's position.
  ATTN_HD ATTN_DETAIL_INLINE std::uint64_t row(Site query) const {
    return hash(seed, query.batch, query.head, query.q_pos);
  }

  ATTN_HD ATTN_DETAIL_INLINE bool keeps(std::uint64_t row_state, std::int32_t k_pos) const {
    return static_cast<std::int32_t>(hash_on(row_state, static_cast<std::uint64_t>(k_pos)) >> 40U) >=
           least_kept;
  }

  ATTN_HD ATTN_DETAIL_INLINE float factor(std::uint64_t row_state, std::int32_t k_pos) const {
    return keeps(row_state, k_pos) ? static_cast<float>(gain) : 0.0F;
  }
};

/// A `Call` with dropout. Kernels for other calls hold no code for it.
template <class C>
struct DroppingCall : C {
  Draws dropout;
};

template <class C>
inline constexpr bool kDrops = false;
template <class C>
inline constexpr bool kDrops<DroppingCall<C>> = true;
template <class S>
inline constexpr bool kDrops<DropoutSpec<S>> = true;

template <class S>
const auto& without_dropout(const S& spec) {
  if constexpr (kDrops<S>) {
    return spec.without_dropout();
  } else {
    return spec;
  }
}

}  // namespace detail
}  // namespace attn
