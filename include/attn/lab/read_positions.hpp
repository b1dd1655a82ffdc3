#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/model_folder.hpp"
#include "attn/lab/position_config.hpp"
#include "attn/lab/position_defaults.hpp"
#include "attn/lab/rope_layers.hpp"

namespace attn::lab {

/// Which part of a multimodal model to read.
enum class Tower : std::uint8_t { Text, Vision };

namespace detail {

inline void read_sizes(const ConfigFields& fields, const PositionDefaults& defaults, PositionConfig& config) {
  const std::string_view type = defaults.model_type;
  const SizeKeys usual;
  const SizeKeys own = size_keys(type);
  const auto size = [&](std::initializer_list<std::string_view> keys, std::int64_t most,
                        std::int64_t fallback) {
    return fields.integer(fields.spelling(keys), 1, most).value_or(fallback);
  };
  config.hidden_size = type == "qwen2_vl_vision"
                           ? size({"embed_dim"}, kMaxModelWidth, defaults.hidden_size)
                           : size({usual.hidden_size, own.hidden_size}, kMaxModelWidth, defaults.hidden_size);
  config.layers = size({usual.layers, own.layers}, kMaxModelCount, defaults.layers);
  config.heads = size({usual.heads, own.heads}, kMaxModelCount, defaults.heads);
  if (defaults.max_positions > 0) {
    config.max_positions =
        size({usual.max_positions, own.max_positions}, kMaxModelPositions, defaults.max_positions);
  }
  config.head_dim = defaults.head_dim;
  if (defaults.scheme == PositionScheme::T5) {
    config.head_dim = size({"d_kv"}, kMaxModelCount, defaults.head_dim);
  } else if (defaults.scheme == PositionScheme::Rope) {
    config.head_dim = size({type.starts_with("deepseek") ? "qk_rope_head_dim" : "head_dim"}, kMaxModelCount,
                           defaults.head_dim);
  }
  // transformers would size these types' RoPE by such a key, and not as the heads need.
  if (type == "glm" && fields.is_null("head_dim")) fields.reject("head_dim", "an integer");
  if (type == "deepseek_v3" && fields.mentions("head_dim") &&
      fields.integer("head_dim", 1, kMaxModelCount) != config.head_dim) {
    fields.reject("head_dim", join("qk_rope_head_dim, ", config.head_dim));
  }
  if (config.head_dim > 0) return;
  if (config.hidden_size % config.heads != 0) {
    fail_file(fields.file(), "a hidden size of ", config.hidden_size, " does not divide evenly among ",
              config.heads, " heads");
  }
  config.head_dim = config.hidden_size / config.heads;
}

/// A file with another type's keys was probably not trained as transformers would run it.
inline void refuse_ignored_keys(const ConfigFields& fields, std::string_view type) {
  const auto refuse_if = [&](bool is_ignored, std::string_view key) {
    if (is_ignored && fields.is_set(key)) fields.refuse(key, join("a ", type, " model ignores it"));
  };
  refuse_if(!skips_layers(type), "no_rope_layers");
  refuse_if(type != "gemma3_text", "rope_local_base_freq");
  refuse_if(type != "gpt_neox" && fields.number("rotary_pct", 0.0, 1.0).value_or(1.0) < 1, "rotary_pct");
  refuse_if(type != "falcon" && type != "bloom" && type != "mpt", "alibi");
  if (fields.text("position_embedding_type", "").starts_with("relative"))
    refuse_if(true, "position_embedding_type");
}

/// GPT-J and CodeGen state how many dimensions turn, and nothing else.
inline RopeConfig read_rotary_dim(const ConfigFields& fields, const PositionConfig& config) {
  if (fields.is_set("rope_scaling"))
    fields.refuse("rope_scaling", join("a ", config.model_type, " model ignores it"));
  const std::int64_t dim = fields.integer("rotary_dim", 2, kMaxModelCount).value_or(64);
  if (dim % 2 != 0 || dim > config.head_dim) {
    fields.reject("rotary_dim", join("an even number, at most a head's ", config.head_dim));
  }
  return {.options = {.dim = dim, .interleaved = true}, .trained_length = config.max_positions};
}

inline position::Alibi read_alibi(const ConfigFields& fields, const PositionConfig& config) {
  if (const auto mpt = config.model_type == "mpt" ? fields.object("attn_config") : std::nullopt) {
    if (!mpt->flag("alibi", true)) mpt->refuse("alibi", "transformers gives every mpt model ALiBi");
    if (mpt->number("alibi_bias_max", 0.0, 1e3).value_or(8) != 8)
      mpt->refuse("alibi_bias_max", "transformers always takes 8");
  }
  std::vector<double> slopes = position::Alibi(config.heads).slopes();
  if (config.model_type == "falcon") {  // it adds the bias before it scales the logits
    for (double& slope : slopes) slope /= std::sqrt(static_cast<double>(config.head_dim));
  }
  return position::Alibi::from_slopes(std::move(slopes));
}

inline T5Config read_t5(const ConfigFields& fields, const PositionConfig& config) {
  const std::int64_t buckets =
      fields.integer("relative_attention_num_buckets", 4, kMaxModelCount).value_or(32);
  constexpr std::string_view kDistance = "relative_attention_max_distance";
  const std::int64_t distance = fields.integer(kDistance, 1, kMaxModelPositions).value_or(128);
  if (distance <= buckets / 2) fields.reject(kDistance, join("more than half of the ", buckets, " buckets"));
  return {buckets, config.heads, distance};
}

inline LearnedConfig read_learned(const ConfigFields& fields, const PositionConfig& config) {
  if (config.model_type == "opt") return {config.max_positions + 2, config.hidden_size, 2};
  const std::int64_t offset =
      config.model_type == "roberta"
          ? fields.integer("pad_token_id", 0, config.max_positions - 2).value_or(1) + 1
          : 0;
  return {config.max_positions, config.hidden_size, offset};
}

inline PositionConfig read_position_fields(const ConfigFields& fields, const PositionDefaults& defaults) {
  const std::string_view type = defaults.model_type;
  PositionConfig config;
  config.model_type = type;
  read_sizes(fields, defaults, config);
  refuse_ignored_keys(fields, type);
  config.rope.resize(static_cast<std::size_t>(config.layers));
  switch (type == "falcon" && fields.flag("alibi", false) ? PositionScheme::Alibi : defaults.scheme) {
    case PositionScheme::Rope:
      config.rope = RopeLayers(fields, defaults, config.layers, config.head_dim, config.max_positions).read();
      break;
    case PositionScheme::RotaryDim:
      config.rope.assign(config.rope.size(), read_rotary_dim(fields, config));
      break;
    case PositionScheme::Alibi:
      config.alibi = read_alibi(fields, config);
      break;
    case PositionScheme::T5:
      config.t5 = read_t5(fields, config);
      break;
    case PositionScheme::Learned:
      config.learned = read_learned(fields, config);
      break;
    case PositionScheme::Sinusoidal:
      config.sinusoidal = position::Sinusoidal{.split = true};
      break;
  }
  return config;
}

/// transformers ignores RoPE keys beside `text_config`. Some files repeat them there, which does no harm.
inline void refuse_keys_beside_text(const ConfigFields& top, const PositionDefaults& defaults,
                                    const PositionConfig& text) {
  for (const char* key : {"rope_scaling", "rope_parameters", "rope_theta"}) {
    if (!top.is_set(key)) continue;
    const nlohmann::json* inner = top.find("text_config");
    nlohmann::json merged = inner != nullptr ? *inner : no_keys();
    merged[key] = *top.find(key);
    if (!std::ranges::equal(text.rope, read_position_fields({merged, top.file()}, defaults).rope,
                            have_same_effect)) {
      top.refuse(key, "transformers ignores it there; move it into text_config");
    }
  }
}

}  // namespace detail

/// Reads the position settings of a config.json, or of the one in a folder, as transformers does. It knows
/// many more model types than `Decoder` runs. Throws `FileError` for a damaged file and an unknown type.
inline PositionConfig read_positions(const std::filesystem::path& path, Tower tower = Tower::Text) {
  const std::filesystem::path file = detail::leads_to_file(path) ? path : path / detail::kConfigFile;
  const nlohmann::json json = detail::read_json(file);
  const detail::ConfigFields fields(json, file);
  const std::string type = fields.text("model_type", "");
  const bool is_text = tower == Tower::Text;
  if (const auto* part = detail::position_defaults(type + (is_text ? "_text" : "_vision"))) {
    // Qwen2-VL's text keys may stand at the top level.
    const bool may_be_flat = is_text && type.starts_with("qwen2");
    const detail::ConfigFields absent = may_be_flat ? fields : detail::ConfigFields(detail::no_keys(), file);
    const auto inner = fields.object(is_text ? "text_config" : "vision_config");
    PositionConfig config = detail::read_position_fields(inner.value_or(absent), *part);
    if (is_text && (inner || !may_be_flat)) detail::refuse_keys_beside_text(fields, *part, config);
    return config;
  }
  const detail::PositionDefaults* whole = detail::position_defaults(type);
  if (whole == nullptr || (!is_text && !type.ends_with("_vision"))) {
    fields.refuse("model_type",
                  is_text ? "expected a type whose pairing and defaults are known; see docs/models.md"
                          : "expected qwen2_vl, qwen2_5_vl or qwen3_vl for the vision tower");
  }
  return detail::read_position_fields(fields, *whole);
}

}  // namespace attn::lab
