#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/plain_layer.hpp"

// The four core methods as their papers state them, with none of the library's caches, scorers or attention.

namespace matrix {

enum class CoreMethod : std::uint8_t { H2O, SnapKv, L2Norm, StreamingLlm, Count };

class PlainEviction {
 public:
  static constexpr std::size_t kBudget = 14;
  static constexpr std::size_t kWindow = 4;
  static constexpr std::size_t kPool = 3;
  static constexpr std::size_t kSinks = 2;

  PlainEviction(plain::Layer layer, CoreMethod method, bool always)
      : layer_(std::move(layer)), method_(method), always_(always) {}

  const plain::Cache& cache() const { return cache_; }

  attn::Tensor<double> operator()(const attn::Tensor<double>& x, std::int64_t first) {
    const bool streams = method_ == CoreMethod::StreamingLlm;
    auto y = plain::run(layer_, x, first, cache_, [&](const plain::Token& token, Tokens& held) {
      held.push_back(token);
      if (streams && always_ && x.extent(1) == 1) evict(held);
      const std::int64_t at = streams ? std::ssize(held) - 1 : token.position;
      std::vector<plain::Vector> outputs;
      for (const plain::Vector& q : token.queries) {
        const plain::Vector weights = layer_.weights(layer_.rotated(q, at), held, streams);
        for (std::size_t i = 0; i < held.size(); ++i) held[i].mass += weights[i];
        outputs.push_back(plain::Layer::mixed(weights, held));
      }
      return outputs;
    });
    if (always_ || first == 0) {
      for (Tokens& held : cache_) evict(held);
    }
    return y;
  }

 private:
  using Tokens = std::vector<plain::Token>;

  void evict(Tokens& held) const {
    Tokens kept;
    for (const std::size_t i : plain::best(scores(held), kBudget)) kept.push_back(held[i]);
    held = kept;
  }

  /// A protected token's is infinite. Factors that all tokens share are left out.
  plain::Vector scores(const Tokens& held) const {
    const plain::Vector recent = method_ == CoreMethod::SnapKv ? window_attention(held) : plain::Vector{};
    plain::Vector all;
    for (std::size_t i = 0; i < held.size(); ++i) {
      const std::size_t age = held.size() - 1 - i;
      if (method_ == CoreMethod::H2O) {
        all.push_back(age < kBudget / 2 ? HUGE_VAL : held[i].mass);
      } else if (method_ == CoreMethod::SnapKv) {
        all.push_back(age < kWindow ? HUGE_VAL : (i > 0 ? recent[i - 1] : 0) + recent[i] + recent[i + 1]);
      } else if (method_ == CoreMethod::L2Norm) {
        const plain::Vector key = layer_.rotated(held[i].key, held[i].position);
        all.push_back(-plain::dot(key, key));
      } else {
        all.push_back(i < kSinks || age < kBudget - kSinks ? HUGE_VAL : 0);
      }
    }
    return all;
  }

  /// What the last queries give the tokens that are now held; 0 for their own.
  plain::Vector window_attention(const Tokens& held) const {
    plain::Vector sum(held.size());
    for (std::size_t last = held.size() - kWindow; last < held.size(); ++last) {
      const Tokens visible(held.begin(), held.begin() + static_cast<std::ptrdiff_t>(last) + 1);
      for (const plain::Vector& q : held[last].queries) {
        const plain::Vector weights = layer_.weights(layer_.rotated(q, held[last].position), visible);
        for (std::size_t i = 0; i < held.size() - kWindow; ++i) sum[i] += weights[i];
      }
    }
    return sum;
  }

  plain::Layer layer_;
  CoreMethod method_;
  bool always_;
  plain::Cache cache_;
};

}  // namespace matrix
