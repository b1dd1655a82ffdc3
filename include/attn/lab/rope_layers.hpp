#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/position_defaults.hpp"
#include "attn/lab/rope_keys.hpp"

// Which RoPE object of a config.json each layer takes, if any.

namespace attn::lab::detail {

inline constexpr std::string_view kFullAttention = "full_attention";
inline constexpr std::string_view kSlidingAttention = "sliding_attention";

/// Whether each layer slides, by `layer_types`. Empty without that key.
inline std::vector<bool> read_sliding_layers(const ConfigFields& fields, std::int64_t layers) {
  std::vector<bool> sliding;
  const nlohmann::json* types = fields.find("layer_types");
  if (types == nullptr) return sliding;
  if (!types->is_array() || types->size() != static_cast<std::size_t>(layers)) {
    fields.reject("layer_types", join("a list of ", layers, " names, one a layer"));
  }
  for (const nlohmann::json& type : *types) {
    const std::string name = type.is_string() ? type.get<std::string>() : "";
    if (name != kSlidingAttention && name != kFullAttention) {
      fields.refuse("layer_types", join(json_excerpt(type), " is not full_attention or sliding_attention"));
    }
    sliding.push_back(name == kSlidingAttention);
  }
  return sliding;
}

/// All that a rotation does, in a form that compares.
inline auto effect_of(const RopeConfig& config) {
  RopeConfig plain = config;
  plain.axial = false;
  const position::Rope rope = plain.rope();
  const position::Sections sections = config.sections.value_or(position::Sections{});
  return std::tuple(rope.frequencies(), rope.at_length(kMaxModelPositions).frequencies(),
                    rope.attention_factor(), rope.mla_scale_factor(), config.trained_length, sections.time,
                    sections.height);
}

inline bool have_same_effect(const std::optional<RopeConfig>& a, const std::optional<RopeConfig>& b) {
  return a && b ? effect_of(*a) == effect_of(*b) : a.has_value() == b.has_value();
}

/// `usual` if `sliding_window` is absent, and none if it is null.
inline std::optional<std::int32_t> read_window(const ConfigFields& fields,
                                               std::optional<std::int32_t> usual) {
  if (const auto given = fields.integer("sliding_window", 1, kMaxModelPositions))
    return static_cast<std::int32_t>(*given);
  return fields.mentions("sliding_window") ? std::nullopt : usual;
}

class RopeLayers {
 public:
  RopeLayers(const ConfigFields& top, const PositionDefaults& defaults, std::int64_t layers,
             std::int64_t head_dim, std::int64_t max_positions)
      : top_(top),
        defaults_(defaults),
        model_(defaults.model_type),
        layers_(layers),
        head_dim_(head_dim),
        max_positions_(max_positions) {}

  std::vector<std::optional<RopeConfig>> read() const {
    const std::vector<bool> sliding = sliding_layers();
    const std::vector<std::int64_t> rotates = rotating_layers();
    std::vector<std::optional<RopeConfig>> all;
    for (std::size_t layer = 0; layer < sliding.size(); ++layer) {
      const std::int64_t size = head_dim(layer, sliding[layer]);
      const bool as_before =
          layer > 0 && sliding[layer] == sliding[layer - 1] && size == head_dim(layer - 1, sliding[layer]);
      all.push_back(as_before ? all.back() : agreed(sliding[layer], size));
    }
    const std::vector<std::optional<std::int32_t>> widths = windows(sliding);
    for (std::size_t layer = 0; layer < all.size(); ++layer) {
      if (rotates[layer] == 0) all[layer].reset();
      if (all[layer]) all[layer]->window = widths[layer];
    }
    return all;
  }

 private:
  bool is_gemma3() const { return model_ == "gemma3_text"; }
  bool is_gemma4() const { return model_ == "gemma4_text"; }

  static bool is_per_layer(const std::optional<ConfigFields>& rope) {
    return rope && (rope->mentions(kFullAttention) || rope->mentions(kSlidingAttention));
  }

  /// All false where it makes no difference to RoPE.
  std::vector<bool> sliding_layers() const {
    const bool gemma = is_gemma3() || is_gemma4();
    if (!gemma && !is_per_layer(top_.object("rope_parameters")) &&
        !is_per_layer(top_.object("rope_scaling"))) {
      return std::vector<bool>(static_cast<std::size_t>(layers_));
    }
    std::vector<bool> sliding = read_sliding_layers(top_, layers_);
    if (sliding.empty()) {
      if (!gemma) top_.reject("layer_types", "a list, as the RoPE keys are given by layer type");
      const std::int64_t period =
          is_gemma3() ? top_.integer("sliding_window_pattern", 1, kMaxModelCount).value_or(6) : 6;
      for (std::int64_t layer = 1; layer <= layers_; ++layer) sliding.push_back(layer % period != 0);
    }
    if (is_gemma4()) sliding.back() = false;
    return sliding;
  }

  std::vector<std::optional<std::int32_t>> windows(std::vector<bool> sliding) const {
    std::optional<std::int32_t> width;
    if (is_gemma3() || is_gemma4()) {
      width = read_window(top_, is_gemma3() ? 4096 : 512);
    } else if (model_ == "mistral" || model_ == "mixtral" || model_ == "phi3") {
      width = read_window(top_, model_ == "mistral" ? std::optional(4096) : std::nullopt);
      sliding = read_sliding_layers(top_, layers_);
      sliding.resize(static_cast<std::size_t>(layers_), true);
    }
    std::vector<std::optional<std::int32_t>> widths(sliding.size());
    for (std::size_t layer = 0; layer < widths.size(); ++layer) {
      if (sliding[layer]) widths[layer] = width;
    }
    return widths;
  }

  /// Despite its name, `no_rope_layers` holds 1 for a layer that has RoPE.
  std::vector<std::int64_t> rotating_layers() const {
    const auto count = static_cast<std::size_t>(layers_);
    std::vector<std::int64_t> rotates(count, 1);
    if (!skips_layers(model_)) return rotates;
    if (top_.is_set("no_rope_layers")) {  // entries past the last layer are never looked at
      return top_.list<std::int64_t>("no_rope_layers", std::max(count, top_.find("no_rope_layers")->size()),
                                     0, 1);
    }
    const auto period =
        static_cast<std::size_t>(top_.integer("no_rope_layer_interval", 1, kMaxModelCount).value_or(4));
    for (std::size_t layer = period; layer <= count; layer += period) rotates[layer - 1] = 0;
    return rotates;
  }

  /// Gemma 4's full layers have larger heads.
  std::int64_t head_dim(std::size_t layer, bool slides) const {
    if (!is_gemma4()) return head_dim_;
    if (!top_.mentions("per_layer_config")) {
      return slides ? head_dim_ : top_.integer("global_head_dim", 1, kMaxModelCount).value_or(512);
    }
    const std::optional<ConfigFields> overrides = top_.object("per_layer_config");
    // The keys may be padded with zeros.
    for (std::string key = std::to_string(layer); overrides && key.size() <= 4; key.insert(0, 1, '0')) {
      if (const auto own = overrides->object(key))
        return own->integer("head_dim", 1, kMaxModelCount).value_or(head_dim_);
    }
    return head_dim_;
  }

  /// What the older and the newer spelling both say of a kind of layer.
  std::optional<RopeConfig> agreed(bool slides, std::int64_t size) const {
    std::optional<ConfigFields> older = top_.object("rope_scaling");
    const std::optional<ConfigFields> newer = top_.object("rope_parameters");
    if (is_gemma3() && newer && !is_per_layer(newer)) {
      top_.reject("rope_parameters", "an object each for full_attention and sliding_attention");
    }
    if (is_gemma3() && slides && !is_per_layer(older)) older.reset();
    if (!older && !newer) return from_object({usual_object(), top_.file()}, slides, size);
    std::optional<RopeConfig> config = from_object(newer ? *newer : *older, slides, size);
    if (older && newer) {
      if (!have_same_effect(config, from_object(*older, slides, size))) {
        fail_file(top_.file(),
                  "rope_scaling and rope_parameters describe different rotations; keep only one");
      }
    }
    return config;
  }

  /// What transformers assumes of a file without a RoPE object.
  const nlohmann::json& usual_object() const {
    static const auto gpt_oss = nlohmann::json::parse(
        R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})");
    static const auto gemma4 = nlohmann::json::parse(R"({"sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})");
    if (model_ == "gpt_oss" && top_.find("rope_parameters") == nullptr) return gpt_oss;  // {} is no scaling
    return is_gemma4() ? gemma4 : no_keys();
  }

  std::optional<RopeConfig> from_object(const ConfigFields& object, bool slides, std::int64_t size) const {
    ConfigFields own = object;
    if (is_per_layer(object)) {
      constexpr std::string_view kTrained = "original_max_position_embeddings";
      if (top_.is_set(kTrained))
        top_.refuse(kTrained, "with RoPE by layer type, it belongs in that type's object");
      const std::string_view kind = slides ? kSlidingAttention : kFullAttention;
      if (object.find(kind) == nullptr && !is_gemma3()) {  // Gemma 3 takes null for its defaults
        if (!object.mentions(kind)) object.reject(kind, "an object or null, as some layers are of that type");
        return std::nullopt;
      }
      own = object.object(kind).value_or(ConfigFields(no_keys(), top_.file()));
    }
    const RopeContext context = context_of(slides, size);
    RopeConfig config = RopeKeys(top_, own, context).read();
    try {
      effect_of(config);
    } catch (const ArgumentError& error) {
      fail_file(top_.file(), "its RoPE keys are impossible: ", error.what());
    }
    return config;
  }

  RopeContext context_of(bool slides, std::int64_t size) const {
    if (is_gemma3() && slides) return {defaults_, size, max_positions_, "rope_local_base_freq", 1e4};
    return {defaults_, size, max_positions_, model_ == "gpt_neox" ? "rotary_emb_base" : "rope_theta",
            defaults_.base};
  }

  const ConfigFields& top_;
  const PositionDefaults& defaults_;
  std::string_view model_;
  std::int64_t layers_;
  std::int64_t head_dim_;
  std::int64_t max_positions_;
};

}  // namespace attn::lab::detail
