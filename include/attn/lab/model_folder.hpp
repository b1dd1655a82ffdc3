#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kGenerationConfigFile = "generation_config.json";
inline constexpr std::string_view kTokenizerFile = "tokenizer.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

/// True for a broken link too, so that opening it reports the damage.
inline bool entry_exists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

/// True for a regular file, or a link that leads to one.
inline bool leads_to_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

inline void require_model_folder(const std::filesystem::path& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return;
  if (error) fail_file(path, "cannot be opened as a model folder: ", error.message());
  fail_file(path, "is a file; expected the folder that holds config.json and model.safetensors");
}

/// Explains a folder whose weights come only in a format that is not read here.
inline void reject_foreign_weights(const std::filesystem::path& folder) {
  if (entry_exists(folder / kWeightsFile) || entry_exists(folder / kShardIndexFile)) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.starts_with("pytorch_model") && name.ends_with(".bin")) {
      fail_file(folder, "holds ", printable(name), ", a PyTorch pickle; expected ", kWeightsFile,
                ", which save_pretrained in transformers writes");
    }
    if (name.ends_with(".gguf")) {
      fail_file(folder, "holds ", printable(name), ", a GGUF file; expected the model's original ",
                kConfigFile, " and ", kWeightsFile);
    }
  }
}

}  // namespace attn::lab::detail
