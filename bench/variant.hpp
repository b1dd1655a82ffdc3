#pragma once

#include <string>

#include "attn/attn.hpp"
#include "harness/attention.hpp"

namespace bench {

// Both sizes have 8 heads, so that one ALiBi or one table of sinks serves.
inline constexpr Size kPrefill = prefill(8, 2, 4096);
inline constexpr Size kDecode = decode(8, 2, 65536);

/// Plain causal attention in fp32 at those sizes.
inline constexpr const char* kPlainPrefill = "cpu/prefill/gqa_4k";
inline constexpr const char* kPlainDecode = "cpu/decode/gqa_8_heads";

/// Adds cpu/`family`/prefill/`name` and cpu/`family`/decode/`name`, each against plain causal attention.
template <class T = float, class S>
void add_variant(const std::string& family, const std::string& name, const S& spec) {
  add({"cpu/" + family + "/prefill", name, attention<T>(attn::Cpu{}, spec, kPrefill), kPlainPrefill});
  add({"cpu/" + family + "/decode", name, attention<T>(attn::Cpu{}, spec, kDecode), kPlainDecode});
}

}  // namespace bench
