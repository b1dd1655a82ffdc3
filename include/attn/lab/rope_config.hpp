#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/files.hpp"

namespace attn::lab {

/// Llama 3's frequency scaling.
struct Llama3Config {
  double factor = 0.0;
  double low_freq_factor = 0.0;
  double high_freq_factor = 0.0;
  std::int64_t trained_length = 0;

  bool operator==(const Llama3Config&) const = default;
};

/// A model's rotary encoding, which pairs dimension i with i + dim/2.
struct RopeConfig {
  std::int64_t dim = 0;
  double base = 0.0;
  std::optional<Llama3Config> llama3;

  bool operator==(const RopeConfig&) const = default;
};

namespace detail {

/// Kernels hold positions in 32 bits.
inline constexpr std::int64_t kMaxModelPositions = std::numeric_limits<std::int32_t>::max();

inline Llama3Config read_llama3(const ConfigFields& top, const ConfigFields& rope,
                                std::int64_t max_positions) {
  const auto required = [&](std::string_view key, double least) {
    const std::optional<double> value = rope.number(key, least, 1e9);
    if (!value) rope.reject(key, "a number, as the type is llama3");
    return *value;
  };
  constexpr std::string_view kLength = "original_max_position_embeddings";
  const ConfigFields& length_from = top.find(kLength) != nullptr ? top : rope;
  const Llama3Config llama3{
      .factor = required("factor", 1.0),
      .low_freq_factor = required("low_freq_factor", 1e-9),
      .high_freq_factor = required("high_freq_factor", 1e-9),
      .trained_length = length_from.integer(kLength, 1, kMaxModelPositions).value_or(max_positions)};
  if (llama3.high_freq_factor <= llama3.low_freq_factor) {
    rope.reject("high_freq_factor", join("more than low_freq_factor, ", llama3.low_freq_factor));
  }
  return llama3;
}

/// Reads the keys that may stand both at the top level and inside the RoPE object, where they win.
inline RopeConfig read_unscaled_rope(const ConfigFields& top, const ConfigFields& rope,
                                     std::int64_t head_dim) {
  const auto holder = [&](std::string_view key) -> const ConfigFields& {
    return rope.find(key) != nullptr ? rope : top;
  };
  // For these families transformers ignores the factor or fails on it, so no answer can be called right.
  constexpr std::string_view kPartial = "partial_rotary_factor";
  if (holder(kPartial).number(kPartial, 0.0, 1.0).value_or(1.0) < 1.0) {
    holder(kPartial).refuse(kPartial, "models of this type rotate the whole head");
  }
  const double base = holder("rope_theta").number("rope_theta", 1.0, 1e30).value_or(10000.0);
  return {.dim = head_dim, .base = base, .llama3 = std::nullopt};
}

inline RopeConfig read_rope_object(const ConfigFields& top, const ConfigFields& rope, std::int64_t head_dim,
                                   std::int64_t max_positions) {
  for (const std::string_view key : {"full_attention", "sliding_attention", "mrope_section"}) {
    if (rope.mentions(key)) rope.refuse(key, "expected one 1-D rotation for all layers");
  }
  const std::string_view type_key = rope.find("rope_type") != nullptr ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type != "default" && type != "llama3") rope.refuse(type_key, "expected default or llama3");
  RopeConfig config = read_unscaled_rope(top, rope, head_dim);
  if (type == "llama3") config.llama3 = read_llama3(top, rope, max_positions);
  return config;
}

inline RopeConfig read_rope(const ConfigFields& top, std::int64_t head_dim, std::int64_t max_positions) {
  if (head_dim % 2 != 0) {
    fail_file(top.file(), "head_dim is ", head_dim, "; expected an even size, as RoPE rotates pairs");
  }
  std::optional<RopeConfig> agreed;
  for (const std::string_view key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<ConfigFields> rope = top.object(key);
    if (!rope) continue;
    const RopeConfig config = read_rope_object(top, *rope, head_dim, max_positions);
    if (agreed && *agreed != config) {
      fail_file(top.file(), "rope_scaling and rope_parameters describe different rotations; keep only one");
    }
    agreed = config;
  }
  return agreed ? *agreed : read_unscaled_rope(top, top, head_dim);
}

}  // namespace detail
}  // namespace attn::lab
