#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "analysis/plain_measures.hpp"
#include "attn/analysis/all.hpp"
#include "attn/reference/reference.hpp"
#include "conformance/specs.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

// What `measure` must do on every backend.

namespace analysis_cases {

using attn::Tensor;
using attn::analysis::HeatMap;
using attn::analysis::measure;
using attn::analysis::Pooling;

inline auto masked(MaskKind kind, std::int32_t width = 1) { return attn::spec().mask(AnyMask{kind, width}); }

/// The weights are 0.13542, 0.27465, 0.55701 and 0.03292.
template <class B>
struct Worked {
  explicit Worked(const B& backend)
      : q(attn::to(backend, tensor({1, 1, 1, 2}, {1, 2}))),
        k(attn::to(backend, tensor({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0}))),
        v(attn::to(backend, tensor({1, 1, 4, 1}, {1, 2, 3, 4}))) {}

  Tensor<float, typename B::Space> q, k, v;
};

template <class B>
void check_worked_measures(const B& backend) {
  const Worked x(backend);
  const auto found =
      measure(backend, masked(MaskKind::None), x.q, x.k,
              {.thresholds = {0.1}, .distances = {0, 2}, .heat_map = HeatMap{8, 2}, .top_k = 2});
  CHECK(max_gap(found.entropy, {1.06400}) < 1e-5);
  CHECK(max_gap(found.sparsity, {0.25}) == 0);
  CHECK(max_gap(found.distance_profile, {0.29497, (0.13542 + 0.27465) / 2}) < 1e-5);
  CHECK(max_gap(found.heat_map, {(0.13542 + 0.27465) / 2, 0.29497}) < 1e-5);
  CHECK(max_gap(found.retained_mass, {0.83166}) < 1e-5);
  CHECK(max_gap(found.kl_divergence, {0.18433}) < 1e-5);

  // Row i of this causal square has i + 1 weights of 1 / (i + 1). Those of rows 3 to 7 are below 0.3.
  const auto zeros = attn::zeros<float>(backend, {1, 1, 8, 2});
  const auto even = measure(backend, masked(MaskKind::Causal), zeros, zeros, {.thresholds = {0.3, 1}});
  CHECK(max_gap(even.mask_density, {0.5625}) == 0);
  CHECK(max_gap(even.sparsity, {58.0 / 64, 63.0 / 64}) == 0);
  CHECK(max_gap(even.allowed_sparsity, {30.0 / 36, 35.0 / 36}) < 1e-7);
  CHECK(!even.heat_map.given());
  CHECK(!even.distance_profile.given());
  CHECK(!even.retained_mass.given());

  // As under a padding bias, the logits of keys 0 and 2 are both -1e9, to which a float cannot add ln 2.
  const auto along = attn::to(backend, tensor({1, 1, 1, 2}, {-1, 0}));
  const auto tied = attn::to(backend, tensor({1, 1, 3, 2}, {1, 0, 2, 0, 1, 0}));
  const auto far = measure(backend, masked(MaskKind::None).scale(1e9), along, tied, {.top_k = 1});
  CHECK(max_gap(far.entropy, {std::log(2.0)}) < 1e-6);
  CHECK(max_gap(far.retained_mass, {0.5}) < 1e-6);
}

template <class Found>
void check_all(const Found& found, const plain_measures::Expected& expected) {
  CHECK(max_gap(found.entropy, expected.entropy) < 5e-6);
  CHECK(max_gap(found.mask_density, expected.mask_density) < 1e-7);
  CHECK(max_gap(found.sparsity, expected.sparsity) < 1e-7);
  CHECK(max_gap(found.allowed_sparsity, expected.allowed_sparsity) < 1e-7);
  CHECK(max_gap(found.distance_profile, expected.distance_profile) < 1e-6);
  CHECK(max_gap(found.distance_mass, expected.distance_mass) < 1e-6);
  CHECK(max_gap(found.distance_pairs, expected.distance_pairs) == 0);
  CHECK(max_gap(found.heat_map, expected.heat_map) < 1e-6);
  CHECK(max_gap(found.retained_mass, expected.retained_mass) < 2e-6);
  CHECK(max_gap(found.kl_divergence, expected.kl_divergence) < 5e-6);
}

template <class B>
void check_against_matrix(const B& backend) {
  struct Case {
    MaskKind mask;
    std::int64_t queries;
    std::vector<std::int64_t> distances;
    HeatMap map;
  };
  constexpr std::int64_t kKeys = 211;
  std::vector<std::int64_t> each(150);
  std::iota(each.begin(), each.end(), 0);
  const auto k = noise({2, 1, kKeys, 8}, 2, 1.5F);
  const auto counts = tensor<std::int32_t>({2}, {kKeys, 30});
  const auto own_k = attn::to(backend, k);
  const auto own_counts = attn::to(backend, counts);
  for (const Case& c :
       {Case{MaskKind::Window, 48, attn::analysis::doubling_distances(kKeys), {5, 7}},
        Case{MaskKind::Speckle, 48, each, {48, 500}}, Case{MaskKind::None, 3, {0, 5, 1000}, {2, 1}},
        Case{MaskKind::ByHead, 3, {0}, {9, 5, Pooling::Max}},
        Case{MaskKind::Causal, 3, {0, 100}, {2, 40, Pooling::Max}}}) {
    CAPTURE(static_cast<int>(c.mask));
    const auto plain = masked(c.mask, c.mask == MaskKind::Window ? 70 : 20);
    const auto spec = c.mask == MaskKind::Speckle ? plain.score(attn::score::Sinks({2.0, 5.0})) : plain;
    const auto q = noise({2, 2, c.queries, 8}, 1);
    const auto keys = [&](std::int64_t b, std::int64_t) -> std::int64_t { return counts(b); };
    const auto distance = [&](std::int64_t b, std::int64_t, std::int64_t i, std::int64_t j) {
      return std::abs(counts(b) - c.queries + i - j);
    };
    check_all(measure(backend, spec, attn::to(backend, q), own_k,
                      {.distances = c.distances, .heat_map = c.map, .top_k = 35}, {.key_counts = own_counts}),
              plain_measures::expected(
                  {attn::weights(attn::Reference{}, spec, q, k, {.key_counts = counts}), 2, keys, distance},
                  {.distances = c.distances, .heat_map = c.map, .top_k = 35}));
  }
}

/// Heads that eviction left ragged, whose positions have gaps, with attend's own lse.
template <class B>
void check_evicted_cache(const B& backend) {
  using Space = typename B::Space;
  const auto spec = attn::spec()
                        .position(attn::position::Rope{{.dim = 16}})
                        .mask(attn::mask::Causal{})
                        .score(attn::score::Sinks({0.0, 1.0, 2.0, 3.0}));
  Tensor<std::int32_t> survivors({1, 2, 40});
  for (std::int32_t j = 0; j < 80; ++j) survivors.data()[j] = j < 40 ? 3 * j : 4 * (j - 40) + 1;
  const auto counts = tensor<std::int32_t>({1, 2}, {40, 29});
  const auto k = attn::to(backend, noise({1, 2, 120, 16}, 2));
  auto cache = attn::make_cache<float, Space>(attn::cache::Paged{});
  cache.append(backend, spec, k, k);
  cache.keep(backend, attn::Selection<Space>{attn::to(backend, survivors), counts});
  const auto q = attn::to(backend, noise({1, 4, 9, 16}, 1));

  const attn::Selection<> kept{tensor<std::int32_t>({1, 2, 3}, {0, 7, 39, 2, 28, 0}),
                               tensor<std::int32_t>({1, 2}, {3, 2})};
  const attn::Selection<Space> own_kept{attn::to(backend, kept.indices), kept.counts};
  const auto keys = [&](std::int64_t, std::int64_t g) -> std::int64_t { return counts(0, g); };
  const auto distance = [&](std::int64_t, std::int64_t g, std::int64_t i, std::int64_t j) {
    return std::abs(111 + i - survivors(0, g, j));
  };
  check_all(
      measure(backend, spec, q, cache, attn::attend(backend, spec, q, cache).lse,
              {.distances = {0, 4, 50}, .heat_map = HeatMap{2, 3}, .kept = &own_kept}),
      plain_measures::expected({attn::to_host(attn::weights(backend, spec, q, cache)), 2, keys, distance},
                               {.distances = {0, 4, 50}, .heat_map = HeatMap{2, 3}, .kept = &kept}));
}

template <class B>
void check_odd_inputs(const B& backend) {
  const auto spec = masked(MaskKind::Causal);
  const attn::analysis::Request<typename B::Space> all{
      .distances = {0, 2}, .heat_map = HeatMap{4, 1, Pooling::Max}, .top_k = 1};
  auto q = noise({1, 2, 4, 8}, 1);
  q(0, 1, 2, 0) = kNan;
  const auto own_q = attn::to(backend, q);
  const auto k = attn::to(backend, noise({1, 1, 4, 8}, 2));
  const auto found = measure(backend, spec, own_q, k, all);
  const auto nans = [](const auto& numbers) {
    std::string drawn;
    for (const float x : elements(numbers)) drawn += std::isnan(x) ? '#' : '.';
    return drawn;
  };
  for (const auto* by_query : {&found.entropy, &found.heat_map, &found.retained_mass, &found.kl_divergence})
    CHECK(nans(*by_query) == "......#.");
  CHECK(nans(found.allowed_sparsity) == "...###");
  CHECK(nans(found.distance_profile) == "..##");

  const auto no_keys = measure(backend, spec, own_q, k.view().slice(2, 0, 0), all);
  CHECK(elements(no_keys.entropy) == std::vector<float>(8));
  CHECK(elements(no_keys.sparsity) == std::vector<float>(6));
  CHECK(no_keys.heat_map.shape() == attn::Shape{1, 2, 4, 0});
  CHECK(elements(measure(backend, spec, own_q.view().slice(2, 0, 0), k, all).distance_mass) ==
        std::vector<float>(4));
}

template <class B>
void check_huge_matrix_is_refused(const B& backend) {
  const auto row = attn::zeros<float>(backend, {8});
  const attn::View<const float, typename B::Space> many(row.data(), {1, 4, 1 << 20, 8}, {0, 0, 0, 1});
  check_error_line<attn::ShapeError>(
      [&] { return attn::weights(backend, masked(MaskKind::None), many, many); },
      {"weights: the matrix, [1, 4, 1048576, 1048576], would take 16384 GiB"});
}

}  // namespace analysis_cases
