#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/shape.hpp"
#include "attn/core/tensor.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/model_folder.hpp"
#include "attn/lab/safetensors.hpp"
#include "attn/lab/shard_index.hpp"

namespace attn::lab {
namespace detail {

/// A model saved with its output head prefixes the other names; one saved without it does not.
inline std::string_view without_model_prefix(std::string_view name) {
  for (const std::string_view prefix : {"model.", "transformer."}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

/// Older checkpoints store RoPE's frequencies and GPT-2's causal mask, which follow from the configuration.
inline bool is_derived_buffer(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

}  // namespace detail

/// The weights in a model folder: model.safetensors, or the shards that model.safetensors.index.json lists.
///
/// A leading `model.` or `transformer.` is not part of a tensor's name. Every failure is a `FileError`.
class Checkpoint {
 public:
  /// Maps the files and checks their layout; reads no weights yet.
  explicit Checkpoint(const std::filesystem::path& model_dir) : origin_(model_dir / detail::kWeightsFile) {
    detail::require_model_folder(model_dir);
    if (detail::entry_exists(origin_)) {
      add_file(origin_);
    } else if (detail::entry_exists(model_dir / detail::kShardIndexFile)) {
      origin_ = model_dir / detail::kShardIndexFile;
      add_shards(model_dir);
    } else {
      detail::reject_foreign_weights(model_dir);
      detail::fail_file(model_dir, "holds neither ", detail::kWeightsFile, " nor ", detail::kShardIndexFile);
    }
  }

  bool contains(std::string_view name) const { return places_.contains(detail::without_model_prefix(name)); }

  /// Copies one tensor as floats, whatever floating-point type it is stored in.
  Tensor<float> read(std::string_view name, const Shape& expected) const {
    const Place& place = find(name, expected);
    return files_[place.file].read(place.stored_name);
  }

  /// The same for a `Linear`'s weight: a tensor stored as BF16 or F16 stays so.
  WeightMatrix<float> read_matrix(std::string_view name, const Shape& expected) const {
    const Place& place = find(name, expected);
    return files_[place.file].read_matrix(place.stored_name);
  }

  /// The parameters in alphabetical order, without the buffers that older checkpoints also store.
  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(places_.size());
    for (const auto& entry : places_) names.push_back(entry.first);
    return names;
  }

 private:
  struct Place {
    std::size_t file;
    std::string stored_name;
  };

  const Place& find(std::string_view name, const Shape& expected) const {
    const auto found = places_.find(detail::without_model_prefix(name));
    if (found == places_.end()) {
      detail::fail_file(origin_, "has no tensor \"", detail::printable(name), "\"; expected one of shape ",
                        expected);
    }
    const Place& place = found->second;
    const detail::Safetensors& file = files_[place.file];
    if (const Shape shape = file.shape(place.stored_name); shape != expected) {
      detail::fail_file(file.path(), "tensor \"", detail::printable(place.stored_name), "\" has shape ",
                        shape, "; expected ", expected);
    }
    return place;
  }

  void add_file(const std::filesystem::path& path) {
    for (const std::string& name : files_.emplace_back(path).names()) {
      if (detail::is_derived_buffer(name)) continue;
      const auto [entry, added] =
          places_.emplace(detail::without_model_prefix(name), Place{files_.size() - 1, name});
      if (added) continue;
      const Place& first = entry->second;
      detail::fail_file(path, "tensor \"", detail::printable(name), "\" repeats \"",
                        detail::printable(first.stored_name), "\" of ",
                        files_[first.file].path().filename().string(), "; expected each name once");
    }
  }

  void add_shards(const std::filesystem::path& model_dir) {
    const detail::ShardIndex index = detail::read_shard_index(origin_);
    std::string missing;
    for (const auto& [shard, tensors] : index) {
      if (detail::leads_to_file(model_dir / shard)) continue;
      missing += (missing.empty() ? "" : ", ") + detail::printable(shard);
    }
    if (!missing.empty()) detail::fail_file(origin_, "lists shards that are missing: ", missing);

    for (const auto& [shard, tensors] : index) {
      add_file(model_dir / shard);
      for (const std::string& name : tensors) {
        if (files_.back().contains(name) || detail::is_derived_buffer(name)) continue;
        detail::fail_file(model_dir / shard, "has no tensor \"", detail::printable(name), "\", though ",
                          detail::kShardIndexFile, " puts it there");
      }
    }
  }

  std::filesystem::path origin_;  // the file that lists the tensors
  std::vector<detail::Safetensors> files_;
  std::map<std::string, Place, std::less<>> places_;
};

}  // namespace attn::lab
