#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "attn/cache/selection.hpp"
#include "attn/core/tensor.hpp"

/// A quantised cache as its definition reads: lists of tokens, whose numbers are rounded where they stand.
class QuantisedModel {
 public:
  struct Token {
    std::int64_t position = 0;
    std::vector<float> key = {};
    std::vector<float> value = {};  ///< empty if it lies in the key
    bool is_coded = false;
  };

  QuantisedModel(std::int64_t bits, std::int64_t group, std::int64_t recent)
      : bits_(bits), group_(group), recent_(recent) {}

  /// `v` may be absent.
  void append(const attn::Tensor<float>& k, const attn::Tensor<float>& v) {
    flush();
    batch_ = k.extent(0);
    dim_ = k.extent(3);
    heads_.resize(static_cast<std::size_t>(k.extent(0) * k.extent(1)));
    std::int64_t row = 0;
    for (auto& head : heads_) {
      for (std::int64_t token = 0; token < k.extent(2); ++token, ++row)
        head.push_back({seen_ + token, row_of(k, row), row_of(v, row)});
    }
    seen_ += k.extent(2);
  }

  void flush() {
    for (auto& head : heads_) {
      std::map<std::int64_t, std::vector<Token*>> due;
      for (Token& token : head) {
        const std::int64_t block = token.position / group_;
        if (!token.is_coded && (block + 1) * group_ + recent_ <= seen_) due[block].push_back(&token);
      }
      for (const auto& [block, tokens] : due) code(tokens);
    }
  }

  void keep(const attn::Selection<attn::Host>& selection) {
    std::int64_t flat = 0;
    for (auto& head : heads_) {
      const std::int32_t* const indices = selection.indices.data() + flat * selection.indices.extent(2);
      std::vector<Token> kept(static_cast<std::size_t>(selection.counts.data()[flat++]));
      for (std::size_t i = 0; i < kept.size(); ++i) kept[i] = head[static_cast<std::size_t>(indices[i])];
      head = kept;
    }
  }

  /// [batch, kv_heads, most, width]; short heads end in zeros.
  attn::Tensor<double> keys() const { return last_channels(&Token::key, dim_); }
  attn::Tensor<double> values(std::int64_t width, bool in_keys) const {
    return last_channels(in_keys ? &Token::key : &Token::value, width);
  }

  std::int64_t payload(std::int64_t element_bytes) const {
    std::int64_t bytes = 0;
    for (const auto& head : heads_) {
      std::set<std::int64_t> blocks;
      for (const Token& token : head) {
        const std::int64_t value_dim = std::ssize(token.value);
        if (token.is_coded) blocks.insert(token.position / group_);
        bytes += token.is_coded ? (dim_ * bits_ + 7) / 8 + (value_dim * bits_ + 7) / 8 +
                                      (value_dim + group_ - 1) / group_ * 8
                                : (dim_ + value_dim) * element_bytes;
      }
      bytes += std::ssize(blocks) * dim_ * 8;
    }
    return bytes;
  }

 private:
  static std::vector<float> row_of(const attn::Tensor<float>& x, std::int64_t row) {
    return {x.data() + row * x.extent(3), x.data() + (row + 1) * x.extent(3)};
  }

  void code(const std::vector<Token*>& block) const {
    for (std::size_t c = 0; c < block[0]->key.size(); ++c) {
      std::vector<float*> channel(block.size());
      std::transform(block.begin(), block.end(), channel.begin(),
                     [c](Token* token) { return &token->key[c]; });
      round_together(channel);
    }
    for (Token* const token : block) {
      token->is_coded = true;
      std::map<std::int64_t, std::vector<float*>> groups;
      for (float& x : token->value) groups[(&x - token->value.data()) / group_].push_back(&x);
      for (const auto& [nth, channels] : groups) round_together(channels);
    }
  }

  void round_together(const std::vector<float*>& group) const {
    float least = *group[0];
    float most = *group[0];
    for (const float* const x : group) {
      least = std::min(least, *x);
      most = std::max(most, *x);
    }
    const float top = bits_ == 8 ? 255 : 15;
    const float scale = (most - least) / top;
    for (float* const x : group)
      *x = scale == 0 ? least : least + std::clamp(std::nearbyint((*x - least) / scale), 0.0F, top) * scale;
  }

  attn::Tensor<double> last_channels(std::vector<float> Token::*side, std::int64_t width) const {
    std::int64_t most = 0;
    for (const auto& head : heads_) most = std::max<std::int64_t>(most, std::ssize(head));
    attn::Tensor<double> all({batch_, std::ssize(heads_) / batch_, most, width});
    std::int64_t flat = 0;
    for (const auto& head : heads_) {
      double* to = all.data() + flat++ * most * width;
      for (const Token& token : head) to = std::copy((token.*side).end() - width, (token.*side).end(), to);
    }
    return all;
  }

  std::int64_t bits_;
  std::int64_t group_;
  std::int64_t recent_;
  std::int64_t seen_ = 0;
  std::int64_t batch_ = 0;
  std::int64_t dim_ = 0;
  std::vector<std::vector<Token>> heads_;
};
