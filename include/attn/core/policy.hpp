#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/core/device_check.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/rotation.hpp"
#include "attn/core/site.hpp"
#include "attn/core/space.hpp"

namespace attn {

/// `bool operator()(Site) const`; true keeps the key. An optional `Coverage classify(TileBounds) const` lets
/// fast backends skip whole tiles.
template <class M>
concept Mask = requires(const M& mask, Site site) {
  { mask(site) } -> std::convertible_to<bool>;
};

/// `float operator()(float score, Site) const`. A template on the score type also gets the reference's
/// doubles.
template <class M>
concept Modifier = requires(const M& modifier, float score, Site site) {
  { modifier(score, site) } -> std::floating_point;
};

namespace detail {

struct OptionalMembers {
  int bind;
  int classify;
};

/// A name that the policy also has is ambiguous here, whatever its signature or access.
template <class P>
struct NameProbe : P, OptionalMembers {};

template <class P>
concept Derivable = std::is_class_v<P> && !std::is_final_v<P>;

template <class M>
concept MeansToClassify = requires(M& mask, TileBounds& tile) {
  mask.classify(tile);
}
|| (Derivable<M> && !requires { &NameProbe<M>::classify; });

template <class P, class Backend>
concept MeansToBind = requires(P& policy, Backend& backend, Problem& problem) {
  policy.bind(backend, problem);
}
|| (Derivable<P> && !requires { &NameProbe<P>::bind; });

template <class M>
concept Classifies = requires(const M& mask, const TileBounds& tile) {
  { mask.classify(tile) } -> std::convertible_to<Coverage>;
};

// What a type was meant to be, though it may lack a const.

template <class M>
concept MeantAsMask = requires(M& mask, Site& site) {
  mask(site);
};

template <class M>
concept MeantAsModifier = requires(M& modifier, float& score, Site& site) {
  modifier(score, site);
};

template <class R>
concept MeantAsRotation = requires(R& rotation) {
  rotation.pairing();
}
|| requires(R& rotation) { rotation.angle(0, 0); }
|| requires(R& rotation) { rotation.angle(0, RotarySite{}); };

template <class E>
concept MeantForEmbeddings = requires(E& encoder) {
  encoder.embedding(0, 0);
};

/// Says what is wrong with a mask. The `auto` makes compilers do so at once, ahead of the errors that follow.
template <class M>
auto diagnose_mask() {
  static_assert(
      Mask<M> || !MeantAsModifier<M>,
      "attn: this is no mask. A score modifier goes in .score(), and a bias such as Alibi in .position()");
  static_assert(Mask<M> || !MeantAsRotation<M>, "attn: this is no mask. A rotation goes in .position()");
  static_assert(Mask<M>, "attn: a mask needs `bool operator()(attn::Site) const`; mind the const");
  static_assert(
      !requires(const M& mask, Site site) {
        { mask(site) } -> std::floating_point;
      },
      "attn: a mask returns bool, and true keeps the key. To add a number to the score, write a modifier "
      "for .score()");
  static_assert(
      Classifies<M> || !MeansToClassify<M>,
      "attn: classify must be a public `attn::Coverage classify(const attn::TileBounds&) const`; mind "
      "the const");
}

struct NoMask {
  ATTN_HD bool operator()(Site /*site*/) const { return true; }
  ATTN_HD static Coverage classify(const TileBounds& /*tile*/) { return Coverage::Full; }
};

struct NoModifier {
  template <class Score>
  ATTN_HD Score operator()(Score score, Site /*site*/) const {
    return score;
  }
};

template <class M>
ATTN_HD ATTN_DETAIL_INLINE Coverage classify(const M& mask, const TileBounds& tile) {
  if constexpr (requires { mask.classify(tile); }) {
    return mask.classify(tile);
  } else {
    return Coverage::Partial;
  }
}

/// Calls a modifier in the precision that it was written for.
template <class M, class Score>
ATTN_HD ATTN_DETAIL_FLATTENED Score modify(const M& modifier, Score score, Site site) {
  using Accepted = decltype(modifier(score, site));
  return static_cast<Score>(modifier(static_cast<Accepted>(score), site));
}

/// Lends a kernel a policy that would be costly to copy, such as a lambda that holds a vector.
template <class P>
struct Borrowed {
  const P* policy;

  template <class... Arguments>
  ATTN_HD auto operator()(Arguments... arguments) const -> decltype((*policy)(arguments...)) {
    return (*policy)(arguments...);
  }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return detail::classify(*policy, tile); }
  ATTN_HD Pairing pairing() const requires Rotation<P> { return policy->pairing(); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const requires Rotation<P> {
    return angle_of(*policy, pair, site);
  }
  ATTN_HD double attention_factor() const requires Rotation<P> { return attention_factor_of(*policy); }
};

/// nvcc's host pass wraps an `ATTN_HD` lambda in a class that is not trivially copyable. Its device pass sees
/// the lambda itself, and so makes the check.
template <class P>
inline constexpr bool kCopiesToKernel =
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
    true;
#else
    std::is_trivially_copyable_v<P>;
#endif

/// The small value that a kernel holds for a policy. A policy's own `bind(backend, problem)` runs on the host
/// before every call, and is the place to check parameters.
template <class P, class Backend>
auto bind_policy(const P& policy, const Backend& backend, const Problem& problem) {
  constexpr bool kBinds = requires { policy.bind(backend, problem); };
  static_assert(kBinds || !MeansToBind<P, Backend>,
                "attn: bind must be a public `template <class Backend> auto bind(const Backend&, const "
                "attn::Problem&) const`; mind the const");
  if constexpr (kBinds) {
    static_assert(
        kCopiesToKernel<decltype(policy.bind(backend, problem))>,
        "attn: bind() must return a trivially copyable view, such as a pointer to the policy's table");
    return policy.bind(backend, problem);
  } else if constexpr (!std::same_as<typename Backend::Space, Host>) {
    static_assert(std::is_class_v<P> && kCopiesToKernel<P>,
                  "attn: on a device, a policy must be a trivially copyable struct, or have a bind() that "
                  "returns one; see attn::lend");
    return policy;
  } else if constexpr (std::is_trivially_copyable_v<P> && sizeof(P) <= 256) {
    return policy;
  } else {
    return Borrowed<P>{&policy};
  }
}

/// `bind_policy`, and the check that kernels can call the result with these arguments.
template <Role Kind, class... Arguments, class P, class Backend>
auto bind_as(const P& policy, const Backend& backend, const Problem& problem) {
  auto bound = bind_policy(policy, backend, problem);
  if constexpr (Kind == Role::Rotation && requires { policy.attention_factor(); }) {
    static_assert(
        requires { bound.attention_factor(); },
        "attn: kernels call what a rotation's bind() returns, so that needs attention_factor() too");
  }
  check_device_code<typename Backend::Space, Kind, decltype(bound), Arguments...>();
  return bound;
}

template <class M, class Backend>
auto bind_mask(const M& mask, const Backend& backend, const Problem& problem) {
  diagnose_mask<M>();
  diagnose_mask<decltype(bind_policy(mask, backend, problem))>();
  return bind_as<Role::Mask, Site>(mask, backend, problem);
}

template <class M, class Backend>
auto bind_modifier(const M& modifier, const Backend& backend, const Problem& problem) {
  return bind_as<Role::Callable, float, Site>(modifier, backend, problem);
}

}  // namespace detail
}  // namespace attn
