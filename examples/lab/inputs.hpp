#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/hub.hpp"
#include "attn/lab/text.hpp"
#include "attn/lab/tokenizer.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "model.hpp"
#include "sample_text.hpp"

// The model and the text that the flags name.

inline std::string model_name(const CommonFlags& flags) {
  return flags.model.value_or(std::string(attn::lab::kDefaultModel));
}

inline std::filesystem::path model_folder(const std::string& name, bool weights = true) {
  const auto show = [line = ProgressLine()](const std::string& file, std::int64_t done,
                                            std::int64_t total) mutable {
    line("downloading " + file + " (" + fixed(static_cast<double>(total) / 1e6, 0) + " MB)", done, total);
  };
  return attn::lab::find_model(name, {.progress = show, .weights = weights});
}

/// Fails before a download, not after it, if the backend cannot run.
inline void check_backend(const CommonFlags& flags) {
  if (flags.backend == "cuda") check_cuda();
}

inline std::unique_ptr<Model> load_model(const CommonFlags& flags, const std::filesystem::path& folder) {
  return flags.backend == "cuda" ? load_on_cuda(folder, ProgressLine())
                                 : load_on_cpu(flags.threads, folder, ProgressLine());
}

inline std::string input_text(const CommonFlags& flags) {
  return flags.text ? attn::lab::read_text(*flags.text) : std::string(kSampleText);
}

inline attn::lab::Tokenizer load_tokenizer(const std::filesystem::path& folder) {
  return attn::lab::Tokenizer(folder / "tokenizer.json");
}

inline std::optional<std::int32_t> bos_token(Bos mode, const attn::lab::Tokenizer& tokenizer,
                                             const attn::lab::ModelConfig& config) {
  if (mode == Bos::Never) return std::nullopt;
  if (!tokenizer.prefix().empty()) return tokenizer.prefix().front();
  return mode == Bos::Always ? config.bos_token : std::nullopt;
}

inline void note_if_beyond_training(const attn::lab::ModelConfig& config, std::int64_t tokens) {
  if (config.rope && tokens > config.max_positions) {
    note(tokens, " tokens are more than the ", config.max_positions, " that this model was trained for");
  }
}
