#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/policy.hpp"
#include "attn/core/spec.hpp"

namespace attn::lab::detail {

template <class R>
concept HasFingerprint = requires(const R& rotation) {
  rotation.fingerprint();
};

/// Borrows a rotation that follows the length, and shows it a text of at least `length` tokens. It has the
/// same fingerprint and binds to the same type, so it shares that rotation's caches and kernels.
template <class R>
struct AtLeastLength {
  const R* rotation;
  std::int64_t length;

  Pairing pairing() const { return rotation->pairing(); }
  double attention_factor() const { return attn::detail::attention_factor_of(*rotation); }
  static bool follows_length() { return true; }

  double angle(std::int32_t pair, RotarySite site) const {
    return attn::detail::angle_of(*rotation, pair, site);
  }
  std::uint64_t fingerprint() const requires HasFingerprint<R> { return rotation->fingerprint(); }

  template <class B>
  auto bind(const B& backend, Problem problem) const {
    problem.length = std::max(problem.length, length);
    return attn::detail::bind_policy(*rotation, backend, problem);
  }
};

/// `spec` must outlive the result.
template <class R, class... Others>
Spec<AtLeastLength<R>, Others...> at_least_length(const Spec<R, Others...>& spec, std::int64_t length) {
  const auto& [rotation, mask, score, bias, scale, sinks] = spec.parts();
  return Spec<AtLeastLength<R>, Others...>({{&rotation, length}, mask, score, bias, scale, sinks});
}

}  // namespace attn::lab::detail
