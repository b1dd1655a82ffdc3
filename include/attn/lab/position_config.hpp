#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/rope_config.hpp"
#include "attn/ops/checks.hpp"
#include "attn/position/all.hpp"

namespace attn::lab {

/// T5's relative position bias, but for its table, which is in the checkpoint.
struct T5Config {
  std::int64_t buckets = 0;
  std::int64_t heads = 0;
  std::int64_t max_distance = 0;

  template <TensorLike X>
  position::T5Bias encoder_bias(const X& table) const {
    return bias(table, true);
  }

  template <TensorLike X>
  position::T5Bias decoder_bias(const X& table) const {
    return bias(table, false);
  }

 private:
  template <class X>
  position::T5Bias bias(const X& table, bool bidirectional) const {
    attn::detail::check_shape("T5Config", "the table", table.shape(), {buckets, heads});
    return position::T5Bias(table, {.bidirectional = bidirectional, .max_distance = max_distance});
  }
};

/// Learned positions, but for their table, which is in the checkpoint.
struct LearnedConfig {
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t offset = 0;  ///< the row of position 0

  template <Element T, class Space>
  position::Learned<T, Space> encoder(Tensor<T, Space> table) const {
    attn::detail::check_shape("LearnedConfig", "the table", table.shape(), {rows, width});
    return position::Learned<T, Space>(std::move(table), offset);
  }
};

/// All that a config.json says about positions, with every default and spelling resolved. A model has `rope`
/// in some layer, or one of the four members after it.
struct PositionConfig {
  std::string model_type;
  std::int64_t hidden_size = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;                    ///< for latent attention, that of the part that turns
  std::int64_t max_positions = 0;               ///< 0 if the model's type has no such key
  std::vector<std::optional<RopeConfig>> rope;  ///< one for each layer; none if it does not rotate
  std::optional<position::Alibi> alibi;
  std::optional<T5Config> t5;
  std::optional<LearnedConfig> learned;
  std::optional<position::Sinusoidal> sinusoidal;
};

}  // namespace attn::lab
