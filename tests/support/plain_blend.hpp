#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "support/plain_layer.hpp"

// CacheBlend in lists and loops, for one sequence and a residual stack of one layer.

namespace plain {

struct BlendResult {
  std::vector<Vector> hidden;  ///< of the tokens that went through every layer
  std::vector<std::size_t> positions;
};

class Blender {
 public:
  /// Whether keys, and whether values, count towards the deviation.
  Blender(Layer layer, bool by_keys, bool by_values)
      : layer_(std::move(layer)), by_keys_(by_keys), by_values_(by_values) {}

  /// `kept` has, for each layer, how many of the chunks' tokens attend in it.
  BlendResult operator()(const std::vector<Vector>& text, const std::vector<std::int64_t>& sizes,
                         const std::vector<std::size_t>& kept) const {
    std::vector<Cache> caches(kept.size(), Cache(layer_.kv_heads));
    auto next = text.begin();
    for (const std::int64_t size : sizes) {
      append_chunk({next, next + size}, caches);
      next += size;
    }
    const auto question = static_cast<std::size_t>(text.end() - next);
    BlendResult now = whole(text);
    for (std::size_t i = 0; i < kept.size(); ++i) {
      Vector deviation = write(now, caches[i]);
      deviation.resize(deviation.size() - question);
      std::vector<std::size_t> rows = best(deviation, kept[i]);
      for (std::size_t j = 0; j < question; ++j) rows.push_back(deviation.size() + j);
      now = attend(now, rows, caches[i]);
    }
    return now;
  }

 private:
  static BlendResult whole(const std::vector<Vector>& text) {
    BlendResult all{text, std::vector<std::size_t>(text.size())};
    std::iota(all.positions.begin(), all.positions.end(), std::size_t{0});
    return all;
  }

  void append_chunk(const std::vector<Vector>& chunk, std::vector<Cache>& caches) const {
    BlendResult now = whole(chunk);
    for (Cache& joined : caches) {
      Cache own(layer_.kv_heads);
      write(now, own);
      now = attend(now, now.positions, own);
      for (std::size_t head = 0; head < layer_.kv_heads; ++head) {
        for (Token token : own[head]) {
          token.position = std::ssize(joined[head]);
          joined[head].push_back(token);
        }
      }
    }
  }

  /// Puts these tokens into the cache, and returns how far each is from what it replaced.
  Vector write(const BlendResult& now, Cache& cache) const {
    Vector deviation(now.hidden.size());
    for (std::size_t row = 0; row < now.hidden.size(); ++row) {
      for (std::size_t head = 0; head < layer_.kv_heads; ++head) {
        Token token = layer_.project(now.hidden[row], static_cast<std::int64_t>(head));
        token.position = static_cast<std::int64_t>(now.positions[row]);
        if (now.positions[row] == cache[head].size()) cache[head].push_back(token);
        Token& old = cache[head][now.positions[row]];
        if (by_values_) deviation[row] += distance(token.value, old.value);
        if (by_keys_)
          deviation[row] +=
              distance(layer_.rotated(token.key, old.position), layer_.rotated(old.key, old.position));
        old = token;
      }
    }
    return deviation;
  }

  static double distance(Vector a, const Vector& b) {
    add_scaled(a, -1, b);
    return dot(a, a);
  }

  BlendResult attend(const BlendResult& now, const std::vector<std::size_t>& rows, const Cache& cache) const {
    BlendResult after;
    for (const std::size_t row : rows) {
      const auto position = static_cast<std::int64_t>(now.positions[row]);
      std::vector<Vector> heads;
      for (const std::vector<Token>& held : cache) {
        const std::vector<Token> past(held.begin(), held.begin() + position + 1);
        for (const Vector& query : past.back().queries)
          heads.push_back(Layer::mixed(layer_.weights(layer_.rotated(query, position), past), past));
      }
      after.hidden.push_back(now.hidden[row]);
      add_scaled(after.hidden.back(), 1, layer_.output(heads));
      after.positions.push_back(now.positions[row]);
    }
    return after;
  }

  Layer layer_;
  bool by_keys_;
  bool by_values_;
};

}  // namespace plain
