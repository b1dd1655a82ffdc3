#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "attn/heads/all.hpp"
#include "attn/layer/projections.hpp"
#include "attn/position/rope.hpp"

// A layer in lists and loops, one token at a time. Of the library it uses only weights and RoPE's
// frequencies.

namespace plain {

using Vector = std::vector<double>;

// Inner loops go through pointers, since the tests are not optimised.

inline double dot(const double* a, const Vector& b) {
  return std::inner_product(a, a + b.size(), b.data(), 0.0);
}
inline double dot(const Vector& a, const Vector& b) { return dot(a.data(), b); }

inline Vector part(const Vector& x, std::int64_t first, std::int64_t count) {
  return {x.begin() + first, x.begin() + first + count};
}

inline Vector joined(Vector a, const Vector& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

inline void add_scaled(Vector& sum, double factor, const Vector& x) {
  sum.resize(x.size());
  const double* from = x.data();
  for (double *to = sum.data(), *const end = to + sum.size(); to != end; ++to) *to += factor * *from++;
}

/// The last axis under these indices. It must be contiguous.
template <class X, class... Index>
Vector row_of(const X& tensor, Index... index) {
  const auto* const first = &tensor(index..., 0);
  return {first, first + tensor.extent(sizeof...(Index))};
}

inline Vector mapped(const attn::Linear<double>& map, const Vector& x) {
  Vector y;
  for (std::int64_t i = 0; i < map.weight.extent(0); ++i)
    y.push_back(dot(map.weight.tensor().view().at(i), x) + (map.bias.given() ? map.bias(i) : 0));
  return y;
}

inline Vector normed(Vector x, const attn::Tensor<double>& gain) {
  if (!gain.given()) return x;
  const double root = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + 1e-6);
  for (std::size_t c = 0; c < x.size(); ++c) x[c] *= gain(c) / root;
  return x;
}

inline Vector softmax(Vector logits) {
  const double peak = *std::max_element(logits.begin(), logits.end());
  for (double& x : logits) x = std::exp(x - peak);
  const double sum = std::accumulate(logits.begin(), logits.end(), 0.0);
  for (double& x : logits) x /= sum;
  return logits;
}

/// The indices of the `count` highest scores, rising. Ties go to the later.
inline std::vector<std::size_t> best(const Vector& scores, std::size_t count) {
  std::vector<std::size_t> order(scores.size());
  std::iota(order.rbegin(), order.rend(), std::size_t{0});
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return scores[a] > scores[b]; });
  order.resize(std::min(count, order.size()));
  std::sort(order.begin(), order.end());
  return order;
}

/// What a token brings to one KV head, unrotated.
struct Token {
  std::vector<Vector> queries;  ///< of the group
  Vector key;
  Vector value;
  std::int64_t position = 0;
  double mass = 0;
};

struct Layer {
  std::size_t kv_heads = 0;
  double scale = 0;
  std::optional<attn::position::Rope> rope;
  std::function<Token(const Vector& x, std::int64_t kv_head)> project;
  std::function<Vector(const std::vector<Vector>& heads)> output;

  Vector rotated(Vector x, std::int64_t position) const {
    if (!rope) return x;
    const std::size_t pairs = rope->frequencies().size();
    const double* const frequencies = rope->frequencies().data();
    const bool interleaved = rope->pairing().interleaved;
    const double factor = rope->attention_factor();
    double* const channels = x.data();
    for (std::size_t i = 0; i < pairs; ++i) {
      double& first = channels[interleaved ? 2 * i : i];
      double& second = channels[interleaved ? 2 * i + 1 : i + pairs];
      const double cos = factor * std::cos(frequencies[i] * static_cast<double>(position));
      const double sin = factor * std::sin(frequencies[i] * static_cast<double>(position));
      const double turned = first * cos - second * sin;
      second = first * sin + second * cos;
      first = turned;
    }
    return x;
  }

  /// A rotated query's weights on tokens, whose keys turn by their position or else by their rank.
  Vector weights(const Vector& query, const std::vector<Token>& tokens, bool by_rank = false) const {
    Vector logits;
    for (const Token& token : tokens) {
      const std::int64_t at = by_rank ? static_cast<std::int64_t>(logits.size()) : token.position;
      logits.push_back(scale * dot(query, rotated(token.key, at)));
    }
    return softmax(logits);
  }

  static Vector mixed(const Vector& weights, const std::vector<Token>& tokens) {
    Vector sum;
    for (std::size_t i = 0; i < tokens.size(); ++i) add_scaled(sum, weights[i], tokens[i].value);
    return sum;
  }
};

/// Grouped heads, or K = V with unrotated values. The weights must outlive the result.
template <class Heads>
Layer layer_of(const Heads& heads, const attn::Projections<double>& w,
               std::optional<attn::position::Rope> rope) {
  const std::int64_t dim = heads.dim();
  const std::int64_t value_dim = heads.value_dim();
  const std::int64_t group = heads.heads() / heads.kv_heads();
  const auto project = [=, &w](const Vector& x, std::int64_t kv_head) {
    Token token;
    const Vector all = mapped(w.query, x);
    for (std::int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
      token.queries.push_back(normed(part(all, head * dim, dim), w.query_norm));
    token.key = normed(part(mapped(w.key, x), kv_head * dim, dim), w.key_norm);
    token.value = w.value.weight.given() ? part(mapped(w.value, x), kv_head * value_dim, value_dim)
                                         : part(token.key, dim - value_dim, value_dim);
    return token;
  };
  const auto output = [&w](const std::vector<Vector>& each) {
    return mapped(w.output, std::accumulate(each.begin(), each.end(), Vector{}, joined));
  };
  return {static_cast<std::size_t>(heads.kv_heads()), 1 / std::sqrt(static_cast<double>(dim)),
          std::move(rope), project, output};
}

/// MLA, absorbed: the key is the rotary key and then the latent.
inline Layer layer_of(const attn::heads::Mla& heads, const attn::MlaProjections<double>& w,
                      std::optional<attn::position::Rope> rope) {
  const std::int64_t nope = heads.nope_dim();
  const std::int64_t up = nope + heads.value_dim();
  const auto project = [=, &w](const Vector& x, std::int64_t /*kv_head*/) {
    Token token;
    const Vector all = mapped(w.query, normed(mapped(w.query_down, x), w.query_norm));
    for (std::int64_t head = 0; head < heads.heads(); ++head) {
      const Vector q = part(all, head * heads.dim(), heads.dim());
      Vector absorbed;
      for (std::int64_t c = 0; c < nope; ++c)
        add_scaled(absorbed, q[static_cast<std::size_t>(c)], row_of(w.kv_up, head * up + c));
      token.queries.push_back(joined(part(q, nope, heads.rope_dim()), absorbed));
    }
    const Vector both = mapped(w.kv_down, x);
    token.value = normed(part(both, 0, heads.kv_rank()), w.kv_norm);
    token.key = joined(part(both, heads.kv_rank(), heads.rope_dim()), token.value);
    return token;
  };
  const auto output = [=, &w](const std::vector<Vector>& latents) {
    Vector all;
    for (std::int64_t head = 0; head < heads.heads(); ++head) {
      for (std::int64_t c = nope; c < up; ++c)
        all.push_back(dot(row_of(w.kv_up, head * up + c), latents[static_cast<std::size_t>(head)]));
    }
    return mapped(w.output, all);
  };
  const double scale = (rope ? rope->mla_scale_factor() : 1) / std::sqrt(static_cast<double>(heads.dim()));
  return {1, scale, std::move(rope), project, output};
}

/// Each KV head's tokens, counting through the batch.
using Cache = std::vector<std::vector<Token>>;

/// Reads [batch, tokens, width] at positions from `first`. `read(token, held)` takes a token into one KV
/// head, and gives the outputs of its queries.
template <class X, class Read>
attn::Tensor<double> run(const Layer& layer, const X& x, std::int64_t first, Cache& cache, const Read& read) {
  cache.resize(static_cast<std::size_t>(x.extent(0)) * layer.kv_heads);
  attn::Tensor<double> y(x.shape());
  for (std::int64_t batch = 0; batch < x.extent(0); ++batch) {
    for (std::int64_t i = 0; i < x.extent(1); ++i) {
      std::vector<Vector> heads;
      for (std::size_t kv_head = 0; kv_head < layer.kv_heads; ++kv_head) {
        Token token = layer.project(row_of(x, batch, i), static_cast<std::int64_t>(kv_head));
        token.position = first + i;
        for (const Vector& out :
             read(token, cache[static_cast<std::size_t>(batch) * layer.kv_heads + kv_head]))
          heads.push_back(out);
      }
      const Vector row = layer.output(heads);
      std::copy(row.begin(), row.end(), &y(batch, i, 0));
    }
  }
  return y;
}

}  // namespace plain
