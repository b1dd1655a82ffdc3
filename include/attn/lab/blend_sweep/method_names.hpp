#pragma once

#include <array>
#include <string_view>

namespace attn::lab {

/// The built-in ways to pick the tokens that a blend recomputes. `builtin_blend_methods` makes them.
inline constexpr std::array<std::string_view, 6> kBlendMethodNames = {"hkvd",         "hkvd-k", "hkvd-kv",
                                                                      "hkvd-gradual", "random", "first"};

}  // namespace attn::lab
