#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/position_defaults.hpp"
#include "attn/lab/rope_config.hpp"

namespace attn::lab::detail {

/// What a RoPE object leaves to the rest of its file.
struct RopeContext {
  const PositionDefaults& defaults;
  std::int64_t head_dim;
  std::int64_t max_positions;
  std::string_view base_key;  ///< at the top level
  double default_base;
};

/// Reads one RoPE object, such as `rope_scaling`, with the top-level keys that stand in for its own.
class RopeKeys {
 public:
  RopeKeys(const ConfigFields& top, const ConfigFields& rope, const RopeContext& context)
      : top_(top), rope_(rope), context_(context), model_(context.defaults.model_type) {
    type_ = rope.text(type_key(), "default");
    if (type_ == "su" || (type_ == "yarn" && model_ == "phi3")) type_ = "longrope";
  }

  RopeConfig read() const {
    refuse_doubtful_keys();
    RopeConfig config{.options = {.dim = dim(), .base = base(), .interleaved = interleaved()},
                      .trained_length = trained_length(),
                      .axial = model_.ends_with("_vision")};
    if (!config.axial) {
      config.scaling = scaling(config);
    } else if (type_ != "default" && type_ != "axial") {
      rope_.refuse(type_key(), "expected axial");
    }
    if (type_ == "yarn" || type_ == "longrope") {
      config.options.attention_factor = rope_.number("attention_factor", kLeast, kMost);
    }
    config.sections = sections(config.options.dim / 2);
    return config;
  }

 private:
  static constexpr double kLeast = 1e-9;
  static constexpr double kMost = 1e9;
  static constexpr std::string_view kPartial = "partial_rotary_factor";

  std::string_view type_key() const { return rope_.spelling({"rope_type", "type"}); }
  bool has_sections() const { return model_.ends_with("_vl_text"); }

  /// Forms that transformers reads otherwise than their writer is likely to have meant.
  void refuse_doubtful_keys() const {
    if (rope_.find(type_key()) == nullptr && rope_.find("factor") != nullptr) {
      rope_.reject("rope_type", "the name of a scaling, as a factor is given");
    }
    for (const std::string_view key :
         {"alpha", "attn_factor", "extrapolation_factor", "short_mscale", "long_mscale"}) {
      rope_.refuse_unless_neutral(key, 1);
    }
    rope_.refuse_unless_neutral("llama_4_scaling_beta", 0);
    if (type_ == "yarn" && rope_.is_null("truncate")) rope_.reject("truncate", "true or false");
    if (model_ == "phi" || model_ == "stablelm" || model_ == "glm") {
      for (const ConfigFields* fields : {&rope_, &top_}) {
        if (fields->is_null(kPartial)) fields->reject(kPartial, "a number from 0 to 1");
      }
    }
    if (model_.starts_with("deepseek") && type_ != "default" && type_ != "yarn" &&
        rope_.number("mscale_all_dim", 0.0, kMost).value_or(0.0) > 0) {
      rope_.refuse("mscale_all_dim", "only yarn changes the softmax scale here");
    }
  }

  /// Where a key is read that may also stand at the top level, under this name or another.
  std::pair<const ConfigFields&, std::string_view> place(std::string_view key,
                                                         std::string_view top_key) const {
    if (rope_.find(key) != nullptr) return {rope_, key};
    return {top_, top_key};
  }

  double base() const {
    const auto [fields, key] = place("rope_theta", context_.base_key);
    return fields.number(key, 1.0, 1e30).value_or(context_.default_base);
  }

  bool interleaved() const {
    return model_ == "deepseek_v3" ? top_.flag("rope_interleave", true) : context_.defaults.interleaved;
  }

  /// The share of a head that turns.
  double share() const {
    const auto [fields, key] = place(kPartial, model_ == "gpt_neox" ? "rotary_pct" : kPartial);
    const double usual = context_.defaults.partial;
    const double given = fields.number(key, 0.0, 1.0).value_or(usual > 0 ? usual : 1.0);
    // transformers ignores the factor or fails on it, so no answer can be called right.
    if (given < 1 && usual == 0 && type_ != "proportional") {
      fields.refuse(key, "models of this type rotate the whole head");
    }
    return given;
  }

  std::int64_t dim() const {
    const double turning = type_ == "proportional" ? 1.0 : share();
    const auto size = static_cast<std::int64_t>(static_cast<double>(context_.head_dim) * turning);
    if (size < 2 || size % 2 != 0) {
      fail_file(top_.file(), "head_dim is ", context_.head_dim, ", of which ", size,
                " dimensions turn; expected an even number above 0, as RoPE rotates pairs");
    }
    return size;
  }

  std::int64_t trained_length() const {
    if (type_ != "linear" && type_ != "yarn" && type_ != "llama3" && type_ != "longrope")
      return context_.max_positions;
    constexpr std::string_view kKey = "original_max_position_embeddings";
    if (const auto length = top_.integer(kKey, 1, kMaxModelPositions)) return *length;
    if (model_ == "phi3") return 4096;  // its top-level key has a default, which wins too
    return rope_.integer(kKey, 1, kMaxModelPositions).value_or(context_.max_positions);
  }

  double required(std::string_view key, double least) const {
    const std::optional<double> value = rope_.number(key, least, kMost);
    if (!value) rope_.reject(key, "a number, as the type is " + type_);
    return *value;
  }

  double factor_or_ratio(std::int64_t trained) const {
    const double ratio = static_cast<double>(context_.max_positions) / static_cast<double>(trained);
    return rope_.number("factor", 1.0, kMost).value_or(std::max(ratio, 1.0));
  }

  RopeScaling scaling(const RopeConfig& config) const {
    const std::int64_t trained = config.trained_length;
    if (type_ == "default" || (type_ == "mrope" && has_sections())) return {};
    if (type_ == "linear") return position::Linear{.factor = required("factor", 1.0)};
    if (type_ == "dynamic") {
      return position::DynamicNtk{.factor = required("factor", 1.0), .trained_length = trained};
    }
    if (type_ == "yarn") return yarn(trained);
    if (type_ == "llama3") return llama3(trained);
    if (type_ == "longrope") {
      const auto pairs = static_cast<std::size_t>(config.options.dim / 2);
      std::vector<double> short_factors = rope_.list("short_factor", pairs, kLeast, kMost);
      std::vector<double> long_factors = rope_.list("long_factor", pairs, kLeast, kMost);
      const double factor = factor_or_ratio(trained);
      return position::LongRope{.short_factors = std::move(short_factors),
                                .long_factors = std::move(long_factors),
                                .factor = factor,
                                .trained_length = trained};
    }
    if (type_ == "proportional") {
      return position::Proportional{.share = share(),
                                    .factor = rope_.number("factor", 1.0, kMost).value_or(1.0)};
    }
    rope_.refuse(
        type_key(),
        join("a ", model_, " model takes default, linear, dynamic, yarn, llama3, longrope or proportional"));
  }

  position::Yarn yarn(std::int64_t trained) const {
    // transformers takes 0 for absent.
    const auto nonzero = [&](std::string_view key, double fallback) {
      const double value = rope_.number(key, 0.0, kMost).value_or(0.0);
      return value > 0 ? value : fallback;
    };
    return {.factor = factor_or_ratio(trained),
            .trained_length = trained,
            .beta_fast = nonzero("beta_fast", 32),
            .beta_slow = nonzero("beta_slow", 1),
            .truncate = rope_.flag("truncate", true),
            .mscale = nonzero("mscale", 0),
            .mscale_all_dim = nonzero("mscale_all_dim", 0)};
  }

  position::Llama3 llama3(std::int64_t trained) const {
    const position::Llama3 ramp{.factor = required("factor", 1.0),
                                .low_freq_factor = required("low_freq_factor", kLeast),
                                .high_freq_factor = required("high_freq_factor", kLeast),
                                .trained_length = trained};
    if (ramp.high_freq_factor <= ramp.low_freq_factor) {
      rope_.reject("high_freq_factor", join("more than low_freq_factor, ", ramp.low_freq_factor));
    }
    return ramp;
  }

  /// The model's type, not `mrope_interleaved`, is what makes transformers alternate the axes.
  std::optional<position::Sections> sections(std::int64_t pairs) const {
    constexpr std::string_view kKey = "mrope_section";
    const bool given = rope_.find(kKey) != nullptr;
    if (!has_sections()) {
      if (given) rope_.refuse(kKey, join("a ", model_, " model has no sections"));
      return std::nullopt;
    }
    const bool alternating = model_ == "qwen3_vl_text";
    if (rope_.flag("mrope_interleaved", alternating) != alternating) {
      rope_.refuse("mrope_interleaved", join("a ", model_, " model ignores it"));
    }
    using Sizes = std::vector<std::int64_t>;
    Sizes sizes = alternating ? Sizes{24, 20, 20} : Sizes{16, 24, 24};
    if (given) sizes = rope_.list<std::int64_t>(kKey, 3, 0, pairs);
    if (sizes[0] + sizes[1] + sizes[2] != pairs) rope_.reject(kKey, join("three sizes whose sum is ", pairs));
    return position::Sections{
        .time = sizes[0], .height = sizes[1], .width = sizes[2], .alternating = alternating};
  }

  const ConfigFields& top_;
  const ConfigFields& rope_;
  const RopeContext& context_;
  std::string_view model_;
  std::string type_;
};

}  // namespace attn::lab::detail
