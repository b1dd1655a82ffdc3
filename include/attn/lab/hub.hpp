#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "attn/lab/config.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/hub_cache.hpp"
#include "attn/lab/hub_client.hpp"
#include "attn/lab/hub_settings.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/model_folder.hpp"
#include "attn/lab/partial_file.hpp"
#include "attn/lab/shard_index.hpp"

namespace attn::lab {

inline constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

struct HubOptions {
  /// Called often, and only for files that are not in the cache yet.
  DownloadProgress progress = nullptr;
  /// False asks for the configuration and the tokenizer alone, of any type of model.
  bool weights = true;
};

namespace detail {

/// "owner/name", or a bare name from before the hub had owners.
inline bool is_hub_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return is_hub_word(name.substr(0, slash)) &&
         (slash == std::string_view::npos || is_hub_word(name.substr(slash + 1)));
}

/// How much of a model is wanted. Each includes those before it.
enum class ModelPart : std::uint8_t { Config, Tokenizer, Weights };

inline bool is_complete_model(const std::filesystem::path& folder, ModelPart part) {
  if (!leads_to_file(folder / kConfigFile)) return false;
  if (part == ModelPart::Config) return true;
  if (!leads_to_file(folder / kTokenizerFile)) return false;
  if (part == ModelPart::Tokenizer || leads_to_file(folder / kWeightsFile)) return true;
  if (!leads_to_file(folder / kShardIndexFile)) return false;
  const ShardIndex index = read_shard_index(folder / kShardIndexFile);
  return std::all_of(index.begin(), index.end(),
                     [&](const auto& shard) { return leads_to_file(folder / shard.first); });
}

/// Brings one model's files from the hub into the cache.
class ModelDownload {
 public:
  ModelDownload(const std::string& name, CachedModel cache, DownloadProgress progress)
      : hub_(name), cache_(std::move(cache)), progress_(std::move(progress)) {
    if (!progress_) progress_ = [](const std::string&, std::int64_t, std::int64_t) {};
  }

  std::filesystem::path run(ModelPart part) {
    const bool weights = part == ModelPart::Weights;
    if (!fetch(kConfigFile)) hub_.fail_hub("has no ", kConfigFile, "; expected a transformers checkpoint");
    if (part != ModelPart::Config) fetch(kGenerationConfigFile);
    if (weights) read_config(cache_.snapshot(commit_));  // refuses a model before gigabytes are spent on it
    if (part != ModelPart::Config && !fetch(kTokenizerFile)) hub_.fail_hub("has no ", kTokenizerFile);
    if (weights && !fetch(kWeightsFile)) fetch_shards();
    // Last, so that a failure leaves the version that was in use as it was.
    writing([&] { cache_.make_current(commit_); });
    return cache_.snapshot(commit_);
  }

 private:
  void fetch_shards() {
    if (!fetch(kShardIndexFile)) {
      hub_.fail_hub("has no ", kWeightsFile, "; weights in PyTorch's pickles or in GGUF are not supported");
    }
    for (const auto& [shard, tensors] : read_shard_index(cache_.snapshot(commit_) / kShardIndexFile)) {
      if (!is_hub_word(shard) || !fetch(shard)) {
        hub_.fail_hub("has no shard \"", printable(shard), "\", though ", kShardIndexFile, " lists it");
      }
    }
  }

  /// False if the model has no such file.
  bool fetch(std::string_view name) {
    if (!commit_.empty() && leads_to_file(cache_.snapshot(commit_) / name)) return true;
    const std::optional<RemoteFile> file = hub_.describe(std::string(name));
    if (!file) return false;
    commit_ = file->commit;
    writing([&] { store(*file); });
    return true;
  }

  void store(const RemoteFile& file) {
    const std::filesystem::path blob = cache_.blob(file.etag);
    const Descriptor lock = cache_.wait_for_lock(file.etag, [&] {
      const std::int64_t done = size_of(PartialFile::path_for(blob));
      progress_(file.name, std::clamp<std::int64_t>(done, 0, file.size), file.size);
    });
    if (size_of(blob) != file.size) {
      PartialFile part(blob);
      hub_.download(file, part, progress_);
    }
    cache_.link(file.commit, file.name, file.etag);
  }

  /// -1 for a file that is not there.
  static std::int64_t size_of(const std::filesystem::path& path) {
    std::error_code ignored;
    return static_cast<std::int64_t>(std::filesystem::file_size(path, ignored));
  }

  template <class Step>
  void writing(const Step& step) const {
    constexpr std::string_view kAdvice = "; HF_HUB_CACHE can move the cache";
    try {
      step();
    } catch (const std::filesystem::filesystem_error& error) {
      hub_.fail_hub(error.path1().string(), ": cannot be written: ", error.code().message(), kAdvice);
    } catch (const FileError& error) {
      hub_.fail_hub(error.what(), kAdvice);
    }
  }

  HubClient hub_;
  CachedModel cache_;
  DownloadProgress progress_;
  std::string commit_;
};

inline std::filesystem::path find_folder(const std::string& name, ModelPart part,
                                         const DownloadProgress& progress) {
  if (name.empty()) fail<FileError>("the model's name is empty; expected a folder or a hub name");
  std::filesystem::path path = name;
  if (entry_exists(path) || !is_hub_name(name)) {
    require_model_folder(path);
    return path;
  }
  const CachedModel cache(hub_cache_root(), name);
  if (const auto cached = cache.current(); cached && is_complete_model(*cached, part)) {
    return *cached;
  }
  if (std::error_code ignored; std::filesystem::is_directory(path.parent_path(), ignored)) {
    fail_file(path, "no such folder; it is taken for a path, not a hub name, as the folder ",
              path.parent_path().string(), " exists here");
  }
  if (hub_is_off()) {
    fail<HubError>(name, ": is not in the cache at ", hub_cache_root().string(),
                   ", and HF_HUB_OFFLINE forbids a download");
  }
  return ModelDownload(name, cache, progress).run(part);
}

}  // namespace detail

/// The folder that holds a model: the one given, or that of a hub name in the Hugging Face cache. The network
/// is used only if the cache lacks a file.
///
/// Throws `FileError` for a path that is no folder and for an unsupported model, and `HubError` if the model
/// cannot be had.
inline std::filesystem::path find_model(const std::string& folder_or_hub_name,
                                        const HubOptions& options = {}) {
  using detail::ModelPart;
  return detail::find_folder(folder_or_hub_name, options.weights ? ModelPart::Weights : ModelPart::Tokenizer,
                             options.progress);
}

/// A model's config.json, for `read_positions`: the file given, or that of a folder or a hub name. No other
/// file is needed or fetched.
inline std::filesystem::path find_config(const std::string& path_or_hub_name) {
  if (detail::leads_to_file(path_or_hub_name)) return path_or_hub_name;
  return detail::find_folder(path_or_hub_name, detail::ModelPart::Config, nullptr) / detail::kConfigFile;
}

}  // namespace attn::lab
