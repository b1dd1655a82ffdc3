#pragma once

// Checks that users run on their own policies. It needs no test framework, and brings in Eigen for the
// reference.

#include <concepts>

#include "attn/core/spec.hpp"
#include "attn/testing/examine.hpp"
#include "attn/testing/options.hpp"
#include "attn/testing/report.hpp"

namespace attn {
namespace detail::checking {

template <class P>
auto as_spec(const P& policy) {
  static_assert(!kDrops<P>, "attn: dropout is for attend and backward; pass spec.without_dropout()");
  if constexpr (requires { policy.parts(); }) {
    return policy;
  } else if constexpr (Rotation<P>) {
    return spec().position(policy);
  } else if constexpr (std::invocable<P&, Site>) {
    return spec().mask(policy);
  } else {
    return spec().score(policy);
  }
}

}  // namespace detail::checking

namespace testing {

/// For a policy whose tables are in a device's memory. `host_twin` is the same policy with its tables on the
/// host, for the reference.
template <Element T = float, Backend B, class Policy, class HostPolicy>
Report check(const B& backend, const Policy& policy, const HostPolicy& host_twin, const Options& options) {
  namespace checking = detail::checking;
  const auto own_spec = checking::as_spec(policy);
  const auto host_spec = checking::as_spec(host_twin);
  const Options sizes = checking::resolved(options, host_spec.parts().rotation.pairing().dim);
  checking::SubjectOf subject(backend, own_spec, host_spec, checking::random_text<T>(sizes));
  return checking::Examination(subject, sizes).run();
}

/// Checks a mask, a modifier, a rotation or a whole spec on a backend, with random inputs of type `T`;
/// `Check` lists the checks. A policy that refuses the sizes fails the report. Impossible options, and a
/// device's errors, are thrown.
template <Element T = float, Backend B, class Policy>
Report check(const B& backend, const Policy& policy, const Options& options = {}) {
  return check<T>(backend, policy, policy, options);
}

}  // namespace testing
}  // namespace attn
