#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "attn/approx/form.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "support/tensors.hpp"

// Retention, linear attention and Performer as sums over pairs of tokens, in double.

namespace plain_recurrence {

using Row = std::vector<double>;

inline constexpr attn::approx::Form kForms[] = {attn::approx::Form::Parallel, attn::approx::Form::Chunked,
                                                attn::approx::Form::Recurrent};

struct Tokens {
  attn::Tensor<float> q;
  attn::Tensor<float> k;
  attn::Tensor<float> v;
  attn::Tensor<float> log_gates;
};

/// Two sequences of 4 heads on 2, with dims 6 and 5. Log-gates lie between `-decay` and 0.
inline Tokens tokens(std::int64_t queries, std::int64_t keys, float decay = 0.2F) {
  Tokens made{noise({2, 4, queries, 6}, 1), noise({2, 2, keys, 6}, 2), noise({2, 2, keys, 5}, 3),
              noise({2, 2, keys}, 4)};
  for (float& gate : made.log_gates) gate = -decay * gate * gate / (1 + gate * gate);
  return made;
}

struct Model {
  /// The product of a query's and a key's features.
  std::function<double(const Row&, const Row&)> kernel;
  bool is_gated = false;  ///< otherwise the weights are normalised
  std::function<bool(attn::Site)> sees = [](attn::Site s) { return s.k_pos <= s.q_pos; };
  int rope_dim = 0;  ///< of base 10,000
};

inline double dot(const Row& x, const Row& y) {
  double sum = 0;
  for (std::size_t c = 0; c < x.size(); ++c) sum += x[c] * y[c];
  return sum;
}

inline Model retention() {
  return {[](const Row& q, const Row& k) { return dot(q, k) / std::sqrt(static_cast<double>(q.size())); },
          true};
}

inline Model linear() {
  return {[](const Row& q, const Row& k) {
    const auto phi = [](double x) { return x > 0 ? x + 1 : std::exp(x); };
    double sum = 0;
    for (std::size_t c = 0; c < q.size(); ++c) sum += phi(q[c]) * phi(k[c]);
    return sum;
  }};
}

/// With no maximum subtracted.
inline Model performer(const attn::Tensor<float>& projection) {
  return {[projection](const Row& q, const Row& k) {
    const double scale = 1 / std::sqrt(static_cast<double>(q.size()));
    const double norms = scale * (dot(q, q) + dot(k, k)) / 2;
    double sum = 0;
    for (const float* omega = projection.begin(); omega < projection.end(); omega += q.size()) {
      double both = 0;
      for (std::size_t c = 0; c < q.size(); ++c) both += omega[c] * (q[c] + k[c]);
      sum += std::exp(std::sqrt(scale) * both - norms);
    }
    return sum;
  }};
}

inline Row rotated(const float* token, std::int64_t dim, int rope_dim, int position) {
  Row row(token, token + dim);
  double* const x = row.data();
  for (int i = 0, half = rope_dim / 2; i < half; ++i) {
    const double angle = position * std::pow(10000.0, -2.0 * i / rope_dim);
    x[i] = token[i] * std::cos(angle) - token[i + half] * std::sin(angle);
    x[i + half] = token[i] * std::sin(angle) + token[i + half] * std::cos(angle);
  }
  return row;
}

/// Keys sit at positions 0 onwards and queries at the last ones. A key that is not seen has no gate either.
inline attn::Tensor<double> run(const Model& model, const Tokens& t) {
  const auto queries = static_cast<int>(t.q.extent(2));
  const auto keys = static_cast<int>(t.k.extent(2));
  const std::int64_t dim = t.q.extent(3);
  const std::int64_t value_dim = t.v.extent(3);
  attn::Tensor<double> out({t.q.extent(0), t.q.extent(1), queries, value_dim});
  for (int b = 0; b < t.q.extent(0); ++b) {
    for (int h = 0; h < t.q.extent(1); ++h) {
      const auto g = static_cast<int>(h / (t.q.extent(1) / t.k.extent(1)));
      std::vector<Row> k;
      k.reserve(static_cast<std::size_t>(keys));
      for (int j = 0; j < keys; ++j) k.push_back(rotated(&t.k(b, g, j, 0), dim, model.rope_dim, j));
      for (int i = 0; i < queries; ++i) {
        const int position = keys - queries + i;
        const Row q = rotated(&t.q(b, h, i, 0), dim, model.rope_dim, position);
        double* const row = &out(b, h, i, 0);
        double decay = 0;
        double total = 0;
        for (int j = keys - 1; j >= 0; --j) {
          if (!model.sees({b, h, g, position, j, i, j})) continue;
          const double weight = std::exp(decay) * model.kernel(q, k[static_cast<std::size_t>(j)]);
          const float* const value = &t.v(b, g, j, 0);
          for (std::int64_t c = 0; c < value_dim; ++c) row[c] += weight * value[c];
          total += weight;
          if (model.is_gated) decay += t.log_gates(b, g, j);
        }
        for (std::int64_t c = 0; !model.is_gated && total != 0 && c < value_dim; ++c) row[c] /= total;
      }
    }
  }
  return out;
}

/// One query and four keys, small enough to work out by hand. Every gate is a half.
inline Tokens check_tokens() {
  return {tensor({1, 1, 1, 2}, {1, 2}), tensor({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0}),
          tensor({1, 1, 4, 1}, {1, 2, 3, 4}), filled({1, 1, 4}, std::log(0.5))};
}

}  // namespace plain_recurrence
