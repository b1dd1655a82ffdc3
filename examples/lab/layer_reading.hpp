#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/layer_inputs.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "inputs.hpp"

/// A layer's window, if it hides any earlier token of a text this long.
inline std::optional<std::int32_t> window_within(const attn::lab::ModelConfig& config, std::int64_t layer,
                                                 std::int64_t tokens) {
  const auto window = config.windows[static_cast<std::size_t>(layer)];
  return window && *window < tokens ? window : std::nullopt;
}

/// The text and the layers whose queries, keys and values a command studies. Only `run` fetches the weights.
class LayerReading {
 public:
  struct Defaults {
    std::int64_t context;
    std::int64_t layers = std::numeric_limits<std::int64_t>::max();  ///< the most; they are spread evenly
  };

  LayerReading(const char* command, const CommonFlags& common, const LayerFlags& flags, Defaults defaults)
      : LayerReading(command, common, input_text(common)) {
    asked_context_ = flags.context.value_or(0);
    choose_layers(flags.layers, std::min(defaults.layers, config_.layers));
    const auto bos = bos_token(flags.bos, tokenizer_, config_);
    has_bos_ = bos.has_value();
    if (bos) ids_.insert(ids_.begin(), *bos);
    const std::int64_t context = flags.context.value_or(std::min(defaults.context, config_.max_positions));
    ids_.resize(std::min(ids_.size(), static_cast<std::size_t>(context)));
    if (tokens() < 2) {
      attn::detail::fail<attn::ArgumentError>(command, ": the text has ", tokens(),
                                              " tokens; expected 2 or more");
    }
  }

  const attn::lab::ModelConfig& config() const { return config_; }
  const attn::lab::Tokenizer& tokenizer() const { return tokenizer_; }
  const std::vector<std::int32_t>& ids() const { return ids_; }
  std::int64_t tokens() const { return std::ssize(ids_); }
  const std::vector<std::int64_t>& layers() const { return layers_; }

  /// The start of a command's JSON.
  Json settings() const {
    return {{"model", model_name(common_)},
            {"text", common_.text ? Json(*common_.text) : Json()},
            {"tokens", tokens()},
            {"bos", has_bos_},
            {"backend", common_.backend}};
  }

  /// Shows `visit` the chosen layers in turn, on the host.
  void run(const attn::lab::LayerVisit<>& visit) const {
    const auto folder = model_folder(model_name(common_));
    const auto model = load_model(common_, folder);
    model->check_text(command_, ids_);
    if (tokens() < asked_context_)
      note("the text has only ", tokens(), " tokens; --context asked for ", asked_context_);
    note_if_beyond_training(config_, tokens());
    if (common_.backend != "cpu") note("--backend is for the model; its attention is measured on the CPU");

    ProgressLine line;
    const std::int64_t needed = layers_.back() + 1;
    model->for_each_layer(ids_, needed, [&](const attn::lab::LayerInputs<>& inputs) {
      if (!is_finite(inputs.q) || !is_finite(inputs.k) || !is_finite(inputs.v)) {
        attn::lab::detail::fail_file(folder, "gives layer ", inputs.layer,
                                     " inputs that are NaN or infinite; its weights may be damaged");
      }
      if (std::ranges::binary_search(layers_, inputs.layer)) visit(inputs);
      line("measuring layers", inputs.layer + 1, needed);
    });
  }

 private:
  /// The text is read first, so that a wrong one fails before any download.
  LayerReading(const char* command, const CommonFlags& common, const std::string& text)
      : command_(command),
        common_(common),
        light_folder_(model_folder(model_name(common), false)),
        config_(attn::lab::read_config(light_folder_)),
        tokenizer_(load_tokenizer(light_folder_)),
        ids_(tokenizer_.encode(text)) {}

  static bool is_finite(attn::View<const float> x) {
    return std::all_of(x.data(), x.data() + x.size(), [](float value) { return std::isfinite(value); });
  }

  void choose_layers(const std::vector<std::int64_t>& given, std::int64_t spread) {
    layers_ = given;
    for (std::int64_t part = 0; given.empty() && part < spread; ++part)
      layers_.push_back((2 * part + 1) * config_.layers / (2 * spread));
    std::ranges::sort(layers_);
    layers_.erase(std::unique(layers_.begin(), layers_.end()), layers_.end());
    if (layers_.back() >= config_.layers) {
      attn::detail::fail<attn::ArgumentError>(command_, ": --layers has ", layers_.back(), "; expected 0 to ",
                                              config_.layers - 1, " for this model");
    }
  }

  const char* command_;
  CommonFlags common_;
  std::filesystem::path light_folder_;
  attn::lab::ModelConfig config_;
  attn::lab::Tokenizer tokenizer_;
  std::vector<std::int32_t> ids_;
  std::vector<std::int64_t> layers_;
  std::int64_t asked_context_ = 0;
  bool has_bos_ = false;
};
