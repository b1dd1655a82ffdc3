#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/serial.hpp"
#include "support/plain_layer.hpp"
#include "yoco/weights.hpp"

// The models of weights.hpp in lists and loops, by the paper's formulas and without any cache.

namespace yoco_cases {

using Text = std::vector<plain::Vector>;

inline plain::Vector head_of(const plain::Vector& all, std::int64_t head, std::int64_t dim) {
  return plain::part(all, head * dim, dim);
}

inline plain::Vector turned(const attn::position::Rope& rope, const plain::Vector& x, std::size_t position) {
  plain::Layer layer;
  layer.rope = rope;
  return layer.rotated(x, static_cast<std::int64_t>(position));
}

inline Text each(Text text, const auto& map) {
  for (plain::Vector& token : text) token = map(token);
  return text;
}

inline Text mapped(const attn::Linear<double>& map, const Text& text) {
  return each(text, [&](const plain::Vector& x) { return plain::mapped(map, x); });
}

inline Text normed(const Text& text, const attn::Tensor<double>& gain) {
  return each(text, [&](const plain::Vector& x) { return plain::normed(x, gain); });
}

inline Text gated(const Text& gates, Text text) {
  for (std::size_t t = 0; t < text.size(); ++t) {
    for (std::size_t c = 0; c < text[t].size(); ++c) text[t][c] *= gates[t][c] / (1 + std::exp(-gates[t][c]));
  }
  return text;
}

/// `mix(t, kv_head, logits)` turns token t's scaled products with keys 0 to t into factors on their values.
inline Text mixed(const attn::heads::Gqa& heads, const attn::position::Rope& rope, const Text& q,
                  const Text& k, const Text& v, const auto& mix) {
  Text out(q.size());
  for (std::int64_t h = 0; h < heads.heads(); ++h) {
    const std::int64_t g = h / (heads.heads() / heads.kv_heads());
    Text keys;
    for (std::size_t t = 0; t < q.size(); ++t) {
      keys.push_back(turned(rope, head_of(k[t], g, heads.dim()), t));
      const plain::Vector query = turned(rope, head_of(q[t], h, heads.dim()), t);
      plain::Vector logits;
      for (const plain::Vector& key : keys) logits.push_back(plain::dot(query, key) / std::sqrt(heads.dim()));
      const plain::Vector factors = mix(t, static_cast<std::size_t>(g), logits);
      plain::Vector sum;
      for (std::size_t j = 0; j <= t; ++j)
        plain::add_scaled(sum, factors[j], head_of(v[j], g, heads.value_dim()));
      out[t] = plain::joined(out[t], sum);
    }
  }
  return out;
}

inline Text self_attention(const attn::Projections<double>& w, const Text& x) {
  const auto within_window = [](std::size_t t, std::size_t /*kv_head*/, plain::Vector logits) {
    for (std::size_t j = 0; j + kWindow <= t; ++j) logits[j] = -HUGE_VAL;
    return plain::softmax(logits);
  };
  return mapped(w.output, mixed(self_heads(), self_rope(), mapped(w.query, x), mapped(w.key, x),
                                mapped(w.value, x), within_window));
}

inline Text self_attention(const attn::RetentionProjections<double>& w, const Text& x) {
  const Text decay = mapped(w.decay, x);
  const auto faded = [&](std::size_t t, std::size_t kv_head, plain::Vector logits) {
    for (std::size_t later = 1; later <= t; ++later) {
      const double gate = std::pow(1 / (1 + std::exp(-decay[later][kv_head])), 1.0 / 16);
      for (std::size_t j = 0; j < later; ++j) logits[j] *= gate;
    }
    return logits;
  };
  const auto norm_heads = [](const plain::Vector& all) {
    const auto ones = filled<double>({10}, 1);
    return plain::joined(plain::normed(head_of(all, 0, 10), ones), plain::normed(head_of(all, 1, 10), ones));
  };
  const Text out =
      mixed(self_heads(), self_rope(), mapped(w.query, x), mapped(w.key, x), mapped(w.value, x), faded);
  return mapped(w.output, gated(mapped(w.gate, x), each(out, norm_heads)));
}

inline void add_block(Text& x, const auto& block, const auto& attention) {
  const auto add = [&x](const Text& added) {
    for (std::size_t t = 0; t < x.size(); ++t) plain::add_scaled(x[t], 1, added[t]);
  };
  add(attention(block.attention, normed(x, block.attention_norm)));
  const Text y = normed(x, block.feed_forward_norm);
  const auto& w = block.feed_forward;
  add(mapped(w.down, gated(mapped(w.gate, y), mapped(w.up, y))));
}

template <class Self>
attn::Tensor<double> plain_pass(const attn::Tensor<float>& input) {
  const auto w = weights_for<double, Self>(attn::detail::Serial{});
  attn::Tensor<double> output(input.shape());
  for (std::int64_t b = 0; b < input.extent(0); ++b) {
    Text x;
    for (std::int64_t t = 0; t < input.extent(1); ++t) x.push_back(plain::row_of(input, b, t));
    for (const auto& block : w.self_decoder)
      add_block(x, block, [](const auto& own, const Text& y) { return self_attention(own, y); });
    const Text k = mapped(w.key, normed(x, w.cache_norm));
    const Text v = mapped(w.value, normed(x, w.cache_norm));
    const auto causal = [](std::size_t, std::size_t, const plain::Vector& logits) {
      return plain::softmax(logits);
    };
    for (const auto& block : w.cross_decoder) {
      add_block(x, block, [&](const auto& own, const Text& y) {
        return mapped(own.output, mixed(cross_heads(), cross_rope(), mapped(own.query, y), k, v, causal));
      });
    }
    x = normed(x, w.final_norm);
    for (std::size_t t = 0; t < x.size(); ++t) std::copy(x[t].begin(), x[t].end(), &output(b, t, 0));
  }
  return output;
}

}  // namespace yoco_cases
