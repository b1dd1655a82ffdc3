#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "analysis/measure_cases.hpp"

// What `compare` and `ablation` must do on every backend.

namespace analysis_cases {

using attn::analysis::ablation;
using attn::analysis::compare;
using attn::analysis::pattern;
using attn::analysis::Target;

struct PreviousToken {
  ATTN_HD float operator()(attn::Site s) const { return s.k_pos == s.q_pos - 1 ? 1 : 0; }
};

template <class B>
void check_worked_comparisons(const B& backend) {
  const Worked x(backend);
  const auto spec = masked(MaskKind::None);
  const auto own = pattern(spec, x.q, x.k);
  const auto previous = compare(backend, own, Target{PreviousToken{}});
  CHECK(max_gap(previous.pattern_distance, {0.29109}) < 1e-5);
  CHECK(max_gap(previous.retained_mass, {0.55701}) < 1e-5);

  const auto top_two = attn::to(backend, tensor({4}, {0, 0.27465 / 0.83166, 0.55701 / 0.83166, 0}));
  const auto kept = compare(backend, own, Target{top_two.view()});
  CHECK(max_gap(kept.kl_divergence, {0.18433}) < 1e-5);
  CHECK(max_gap(kept.retained_mass, {0.83166}) < 1e-5);

  CHECK(max_gap(ablation(backend, spec, x.q, x.k, x.v, {2, 9}), {0.64449, 0}) < 1e-5);
  // At this scale key 2 has all but e^-1000 of the weight, and without it key 1 has.
  CHECK(max_gap(ablation(backend, spec.scale(1000), x.q, x.k, x.v, {1, 2}), {0, 1}) < 1e-6);
  // The only key that a query sees takes all of its output along, and here it sees none.
  CHECK(max_gap(ablation(backend, masked(MaskKind::Window), x.q, x.k, x.v, {3}), {4}) < 1e-6);
  CHECK(max_gap(ablation(backend, masked(MaskKind::Window), x.q, x.k, x.v, {3}, {.q_start = 7}), {0}) == 0);
}

/// A row's sink has the weight that its keys leave.
inline attn::analysis::Comparison<double> by_definition(const Tensor<float>& own, const Tensor<float>& other,
                                                        const std::vector<std::int64_t>& other_heads) {
  const Tensor<double> none({own.extent(0), own.extent(1), own.extent(2)});
  attn::analysis::Comparison<double> found{none, none, none};
  for (std::int64_t row = 0; row < none.size(); ++row) {
    const auto at = attn::detail::place_of(row, own.extent(1), own.extent(2));
    const float* const a = &own(at.batch, at.head, at.token, 0);
    const float* const b = &other(at.batch, other_heads[static_cast<std::size_t>(at.head)], at.token, 0);
    double own_sink = 1;
    double other_sink = 1;
    for (std::int64_t j = 0; j < own.extent(3); ++j) {
      found.pattern_distance.data()[row] += std::pow(double{a[j]} - b[j], 2);
      own_sink -= a[j];
      other_sink -= b[j];
      if (b[j] == 0) continue;
      found.kl_divergence.data()[row] += b[j] * std::log(double{b[j]} / a[j]);
      found.retained_mass.data()[row] += a[j];
    }
    if (other_sink > 1e-5) found.kl_divergence.data()[row] += other_sink * std::log(other_sink / own_sink);
  }
  return found;
}

template <class Found>
void check_comparison(const Found& found, const attn::analysis::Comparison<double>& expected) {
  CHECK(max_gap(found.pattern_distance, expected.pattern_distance) < 1e-6);
  CHECK(max_gap(found.kl_divergence, expected.kl_divergence) < 5e-6);
  CHECK(max_gap(found.retained_mass, expected.retained_mass) < 1e-6);
}

/// There are queries for two blocks. `Speckle` reads their indices, and ALiBi here their ranks in the cache.
template <class B>
void check_two_patterns(const B& backend) {
  const auto policies = [](MaskKind kind) {
    return masked(kind, 40)
        .position(attn::position::Alibi{4})
        .score(attn::score::Sinks({1.0, 2.0, 3.0, 4.0}));
  };
  const auto k = attn::to(backend, noise({1, 2, 150, 8}, 2));
  const auto q = attn::to(backend, noise({1, 4, 70, 8}, 1));
  auto cache = attn::make_cache<float, typename B::Space>(attn::cache::Dense{}, {.renumber = true});
  cache.move_to(backend, attn::spec(), 1000);
  cache.append(backend, attn::spec(), k, k);
  const auto matrix = [&](MaskKind kind) {
    return attn::to_host(attn::weights(backend, policies(kind), q, cache));
  };
  const auto of = [&](MaskKind kind) { return pattern(policies(kind), q, cache); };

  const Tensor<float> causal = matrix(MaskKind::Causal);
  check_comparison(compare(backend, of(MaskKind::Causal), of(MaskKind::CausalSpeckle), {1, 0, 3, 3}),
                   by_definition(causal, matrix(MaskKind::CausalSpeckle), {1, 0, 3, 3}));
  const Tensor<float> window = matrix(MaskKind::Window);
  check_comparison(compare(backend, of(MaskKind::Causal), of(MaskKind::Window)),
                   by_definition(causal, window, {0, 1, 2, 3}));
  check_comparison(compare(backend, of(MaskKind::Window), of(MaskKind::NotWindow)),
                   by_definition(window, matrix(MaskKind::NotWindow), {0, 1, 2, 3}));
  CHECK(max_gap(compare(backend, of(MaskKind::Causal), Target{attn::to(backend, window)}).pattern_distance,
                by_definition(causal, window, {0, 1, 2, 3}).pattern_distance) < 1e-6);
}

struct Without {
  std::int64_t position;

  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos != position; }
};

template <class B>
void check_ablation(const B& backend) {
  const auto spec = masked(MaskKind::Causal).score(attn::score::Sinks({-1.0, 3.0}));
  const auto q = noise<double>({1, 2, 5, 8}, 1, 3);
  const auto k = noise<double>({1, 1, 130, 8}, 2);
  const auto v = noise<double>({1, 1, 130, 8}, 3);
  const auto attend_without = [&](std::int64_t position) {
    const auto weights =
        attn::weights(attn::Reference{}, spec.mask(Without{position}), q, k, {.k_start = 50});
    Tensor<double> out({10, 8});
    for (std::int64_t i = 0; i < std::int64_t{10} * 130 * 8; ++i)
      out(i / 8 / 130, i % 8) += weights.data()[i / 8] * v.data()[i % v.size()];
    return out;
  };
  const std::vector<std::int64_t> positions{177, 50, 3, 99, 100, 160};
  const Tensor<double> whole = attend_without(-1);
  Tensor<double> expected({1, 2, 5, 6});
  for (std::int64_t j = 0; j < 6; ++j) {
    const Tensor<double> out = attend_without(positions[static_cast<std::size_t>(j)]);
    for (std::int64_t i = 0; i < out.size(); ++i)
      expected.data()[i / 8 * 6 + j] += std::pow(out.data()[i] - whole.data()[i], 2);
  }
  for (double& squares : expected) squares = std::sqrt(squares);
  const auto own = [&](const Tensor<double>& x) {
    return attn::to(backend, attn::cast<float>(attn::Reference{}, x));
  };
  CHECK(max_gap(ablation(backend, spec, own(q), own(k), own(v), positions, {.k_start = 50}), expected) <
        2e-6);
}

}  // namespace analysis_cases
