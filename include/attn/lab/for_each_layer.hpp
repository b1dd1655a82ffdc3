#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "attn/lab/decoder.hpp"
#include "attn/lab/layer_inputs.hpp"

namespace attn::lab {

namespace detail {

/// A text's way through a model's first layers, with a stop before each one's attention.
template <class B>
class LayerPass {
  using Space = typename B::Space;

 public:
  explicit LayerPass(const Decoder<B>& model) : model_(model) {}

  void run(std::span<const std::int32_t> ids, std::size_t layers, const LayerVisit<Space>& visit) const {
    auto x = model_.embed(ids, 0);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      if (layer > 0) model_.run_block(layer - 1, nullptr, 0, x);
      show(layer, x, visit);
    }
  }

 private:
  /// A layer projects a part of the text at a time and keeps no queries, so they are projected again here.
  void show(std::size_t layer, const Tensor<float, Space>& x, const LayerVisit<Space>& visit) const {
    using attn::detail::by_head;
    const ModelConfig& config = model_.config();
    const StoredLayer<B>& stored = model_.stored_[layer];
    const auto normal = normalised(model_.backend(), config, model_.weights_->blocks[layer].attention_norm, x,
                                   0, x.extent(1));
    const auto& weights = stored.weights();
    const auto project = [&](const auto& linear, const Tensor<float, Space>& gain) {
      return attn::detail::project_and_norm(model_.backend(), normal.view(), linear, gain,
                                            weights.norm_epsilon);
    };
    const auto q = project(weights.query, weights.query_norm);
    const auto k = project(weights.key, weights.key_norm);
    const auto v = project(weights.value, {});
    visit({static_cast<std::int64_t>(layer), stored.spec(), normal, by_head(q, config.heads),
           by_head(k, config.kv_heads), by_head(v, config.kv_heads)});
  }

  const Decoder<B>& model_;
};

}  // namespace detail

/// Runs the model on `ids`, and shows `visit` each layer's queries, keys and values in turn. Only one layer's
/// exist at a time. Given `layers`, it stops after that many.
template <Backend B>
void for_each_layer(const Decoder<B>& model, std::span<const std::int32_t> ids,
                    const LayerVisit<typename B::Space>& visit, std::optional<std::int64_t> layers = {}) {
  if (ids.empty()) detail::fail<ArgumentError>("for_each_layer: the text has no tokens; expected 1 or more");
  const std::int64_t count = layers.value_or(model.config().layers);
  attn::detail::check_within("for_each_layer", "layers", count, 0, model.config().layers);
  detail::LayerPass<B>(model).run(ids, static_cast<std::size_t>(count), visit);
}

}  // namespace attn::lab
