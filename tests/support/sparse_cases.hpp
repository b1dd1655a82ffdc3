#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "attn/approx/cross_modal.hpp"
#include "attn/approx/hard.hpp"
#include "attn/approx/routing.hpp"
#include "attn/approx/top_k.hpp"
#include "conformance/specs.hpp"
#include "support/plain_sparse.hpp"
#include "support/tensors.hpp"

// Holds the sparse methods on any backend to their plain definitions, under one spec type with every kind of
// policy.

namespace sparse {

namespace approx = attn::approx;

struct Setup {
  MaskKind mask = MaskKind::Causal;
  std::int64_t queries = 150;
  std::int64_t keys = 230;
  std::int64_t dim = 40;
  std::int64_t value_dim = 33;
  std::optional<double> sink = {};
  bool is_scattered = false;  ///< gaps between positions, and ragged heads
};

/// Two sequences of four heads on two KV heads.
class Inputs {
 public:
  static constexpr std::int64_t kHeads = 4;
  static constexpr std::int32_t kFirst = 45;

  explicit Inputs(const Setup& setup)
      : recipe{.mask = {setup.mask, 100}, .rotary = 8, .sink = setup.sink},
        q(noise({2, kHeads, setup.queries, setup.dim}, 1)),
        k(noise({2, 2, setup.keys, setup.dim}, 2)),
        v(noise({2, 2, setup.keys, setup.value_dim}, 3)),
        q_positions({setup.queries}),
        k_positions({setup.keys}),
        counts(filled<std::int32_t>({2, 2}, static_cast<double>(setup.keys))) {
    const auto position = [&](std::int64_t i) {
      return static_cast<std::int32_t>(kFirst + i + (setup.is_scattered ? i / 3 + i / 100 * 70 : 0));
    };
    for (std::int64_t i = 0; i < setup.keys; ++i) k_positions(i) = position(i);
    for (std::int64_t i = 0; i < setup.queries; ++i)
      q_positions(i) = position(setup.keys - setup.queries + i);
    if (setup.is_scattered)
      counts = tensor<std::int32_t>({2, 2}, {0, 77, static_cast<double>(setup.keys), 1});
    list_rows();
  }

  auto spec() const { return recipe.everything(kHeads); }

  template <class B, class Method>
  attn::Tensor<float> attend(const B& backend, const Method& method) const {
    const auto at_queries = attn::to(backend, q_positions);
    const auto at_keys = attn::to(backend, k_positions);
    const auto held = attn::to(backend, counts);
    return attn::to_host(approx::attend(
        backend, method, spec(), attn::to(backend, q), attn::to(backend, k), attn::to(backend, v),
        {.q_positions = at_queries, .k_positions = at_keys, .key_counts = held}));
  }

  /// Rows whose choice hangs on the last bits are passed over, and must be rare.
  void check(const attn::Tensor<float>& out,
             const std::function<plain_sparse::Answer(const plain_sparse::Row&)>& define) const {
    REQUIRE(out.shape() == attn::Shape{2, kHeads, q.extent(2), v.extent(3)});
    std::int64_t close_calls = 0;
    double worst = 0;
    for (plain_sparse::Row row : heads_) {
      for (std::int32_t query = 0; query < q.extent(2); ++query) {
        move_to(row, query);
        const plain_sparse::Answer answer = define(row);
        plain_sparse::Numbers expected(static_cast<std::size_t>(v.extent(3)));
        for (std::size_t key = 0; key < row.values.size(); ++key) {
          for (std::size_t c = 0; answer.weights[key] != 0 && c < expected.size(); ++c)
            expected[c] += answer.weights[key] * row.values[key][c];
        }
        close_calls += answer.margin < 2e-5 ? 1 : 0;
        if (answer.margin >= 2e-5)
          worst = std::max(worst, max_gap(numbers(out, row.site.batch, row.site.head, query), expected));
      }
    }
    CHECK(worst < 1e-5);
    CHECK(50 * close_calls <= out.size() / out.extent(3));
  }

  Recipe recipe;
  attn::Tensor<float> q;
  attn::Tensor<float> k;
  attn::Tensor<float> v;
  attn::Tensor<std::int32_t> q_positions;
  attn::Tensor<std::int32_t> k_positions;
  attn::Tensor<std::int32_t> counts;

 private:
  template <class T>
  static plain_sparse::Numbers numbers(const attn::Tensor<T>& x, std::int64_t batch, std::int64_t head,
                                       std::int64_t token) {
    const T* const first = x.view().at(batch, head, token);
    return {first, first + x.extent(3)};
  }

  void list_rows() {
    const attn::detail::Serial host;
    const auto wide_q = attn::cast<double>(host, q);
    const auto wide_k = attn::cast<double>(host, k);
    weights_ = attn::weights(host, spec(), wide_q, wide_k,
                             {.q_positions = q_positions, .k_positions = k_positions, .key_counts = counts});
    turned_q_ = attn::encode(host, spec().parts().rotation, wide_q, q_positions);
    const auto turned_k = attn::encode(host, spec().parts().rotation, wide_k, k_positions);
    for (std::int32_t head = 0; head < 2 * kHeads; ++head) {
      plain_sparse::Row& row = heads_.emplace_back();
      row.site = {.batch = head / 4, .head = head % 4, .kv_head = head % 4 / 2};
      for (std::int32_t key = 0; key < counts(row.site.batch, row.site.kv_head); ++key) {
        row.keys.push_back(numbers(turned_k, row.site.batch, row.site.kv_head, key));
        row.values.push_back(numbers(v, row.site.batch, row.site.kv_head, key));
        row.positions.push_back(k_positions(key));
      }
    }
  }

  void move_to(plain_sparse::Row& row, std::int32_t query) const {
    const attn::Site site = row.site;
    row.site.q_index = query;
    row.site.q_pos = q_positions(query);
    row.given_query = numbers(q, site.batch, site.head, query);
    row.query = numbers(turned_q_, site.batch, site.head, query);
    row.weights = numbers(weights_, site.batch, site.head, query);
    row.weights.resize(row.keys.size());
    row.sink = recipe.sink ? 1 - std::accumulate(row.weights.begin(), row.weights.end(), 0.0) : 0;
  }

  attn::Tensor<double> weights_;
  attn::Tensor<double> turned_q_;
  std::vector<plain_sparse::Row> heads_;
};

struct Router {
  explicit Router(std::int64_t dim, std::int64_t regions = 40)
      : hidden(noise({7, dim}, 4, 0.3F)),
        logits(noise({regions, 7}, 5, 0.5F)),
        logits_bias(noise({regions}, 7)) {}

  template <class B>
  auto on(const B& backend, std::int64_t keep, std::int64_t region,
          std::optional<std::uint64_t> stream = {}) const {
    return approx::Routing<float, typename B::Space>{
        {attn::to(backend, hidden), attn::to(backend, hidden_bias)},
        {attn::to(backend, logits), attn::to(backend, logits_bias)},
        keep,
        region,
        stream};
  }

  plain_sparse::Numbers route(const plain_sparse::Row& row, std::optional<std::uint64_t> stream) const {
    plain_sparse::Numbers inner = plain_sparse::affine(hidden, hidden_bias, row.given_query);
    for (double& x : inner) x = std::max(x, 0.0);
    plain_sparse::Numbers routed = plain_sparse::affine(logits, logits_bias, inner);
    for (std::size_t region = 0; stream && region < routed.size(); ++region) {
      const double draw =
          attn::detail::uniform(*stream, row.site.batch, row.site.head, row.site.q_pos, region);
      routed[region] += -std::log(-std::log(draw + 0x1p-25));
    }
    return routed;
  }

  attn::Tensor<float> hidden;
  attn::Tensor<float> hidden_bias = noise({7}, 6);
  attn::Tensor<float> logits;
  attn::Tensor<float> logits_bias;
};

template <class B>
void check_regions(const B& backend, const Inputs& in) {
  in.check(in.attend(backend, approx::Hierarchical{.keep = 3, .region = 30}),
           [](const plain_sparse::Row& row) { return plain_sparse::hierarchical(row, 3, 30); });
  const Router router(in.q.extent(3));
  const auto stream = in.recipe.sink ? std::optional<std::uint64_t>(9) : std::nullopt;
  in.check(in.attend(backend, router.on(backend, 2, 50, stream)), [&](const plain_sparse::Row& row) {
    return plain_sparse::routing(row, router.route(row, stream), 2, 50);
  });
}

template <class B>
void check_folds(const B& backend, const Inputs& in) {
  in.check(in.attend(backend, approx::TopK{.keep = 9}),
           [](const plain_sparse::Row& row) { return plain_sparse::top_k(row, 9); });
  in.check(in.attend(backend, approx::TopK{.keep = 20, .coarse = {{.keep = 2, .region = 45}}}),
           [](const plain_sparse::Row& row) { return plain_sparse::coarse_top_k(row, 20, 2, 45); });
  in.check(in.attend(backend, approx::Hard{}), plain_sparse::argmax);
  in.check(in.attend(backend, approx::Hard{.sample_seed = 5}),
           [](const plain_sparse::Row& row) { return plain_sparse::sample(row, 5); });
}

template <class B>
void check_cross_modal(const B& backend, const Inputs& in) {
  const auto modality = [](std::int32_t position) { return position / 110 % 3 + (position == 60 ? 1 : 0); };
  std::vector<std::int32_t> ids(1000);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = modality(static_cast<std::int32_t>(i));
  in.check(in.attend(backend, approx::CrossModal{attn::mask::Documents::from_ids(ids), 0.3}),
           [&](const plain_sparse::Row& row) {
             plain_sparse::Answer answer;
             const auto is_own = [&](std::size_t key) {
               return modality(row.positions[key]) == modality(row.site.q_pos);
             };
             plain_sparse::add_softmax(row, is_own, 0.3, answer);
             plain_sparse::add_softmax(row, std::not_fn(is_own), 0.7, answer);
             return answer;
           });
}

}  // namespace sparse
