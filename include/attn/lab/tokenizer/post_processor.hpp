#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer/field.hpp"

namespace attn::lab::detail {

/// The special ids that a `TemplateProcessing` step puts before a single text.
inline std::vector<std::int32_t> template_prefix(const TokenizerField& step, std::int64_t size) {
  std::vector<std::int32_t> prefix;
  for (const TokenizerField& part : step["single"].list()) {
    if (!part["Sequence"].is_null()) return prefix;
    const std::string_view name = part["SpecialToken"]["id"].text();
    for (const TokenizerField& id : step["special_tokens"][name]["ids"].list()) {
      if (id.id() >= size) id.expected(join("an id below ", size, ", the size of the vocabulary"));
      prefix.push_back(id.id());
    }
  }
  step["single"].refuse("has no Sequence, the place for the text");
}

/// The ids that the `post_processor` of `tokenizer.json` puts before a text.
inline std::vector<std::int32_t> read_prefix(const TokenizerField& stage, std::int64_t size) {
  std::vector<std::int32_t> prefix;
  for (const TokenizerField& step : stage.steps("processors")) {
    const std::string_view type = step["type"].text();
    if (type == "ByteLevel") continue;  // It changes offsets only.
    if (type != "TemplateProcessing") step["type"].unsupported("ByteLevel or TemplateProcessing");
    const std::vector<std::int32_t> outer = template_prefix(step, size);
    prefix.insert(prefix.begin(), outer.begin(), outer.end());
  }
  return prefix;
}

}  // namespace attn::lab::detail
