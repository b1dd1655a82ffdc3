// What the decoder's tests share. tests/scripts/make_model_fixtures.py made the answers.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "attn/cuda.hpp"
#include "attn/lab/inference.hpp"
#include "support/error_line.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace decoder_tests {

namespace fs = std::filesystem;
namespace lab = attn::lab;
using Ids = std::vector<std::int32_t>;

inline fs::path fixture(const std::string& name) { return fs::path(ATTN_FIXTURES) / "models" / name; }

inline Ids read_ids(const lab::detail::Safetensors& file, const char* name) {
  Ids ids;
  for (const float id : file.read(name)) ids.push_back(static_cast<std::int32_t>(id));
  return ids;
}

inline lab::detail::Safetensors answers(const std::string& name) {
  return lab::detail::Safetensors(fixture(name) / "expected.safetensors");
}

/// A copy of a fixture whose config.json has these fields changed.
inline void copy_with(const TempDir& folder, const std::string& name, const nlohmann::json& changes) {
  fs::copy(fixture(name), folder.path());
  fs::remove(folder.path() / "generation_config.json");
  nlohmann::json config = lab::detail::read_json(folder.path() / "config.json");
  config.update(changes);
  folder.write("config.json", config.dump());
}

template <class B>
attn::Tensor<float> logits_of(const lab::Decoder<B>& model, std::span<const std::int32_t> ids) {
  auto cache = model.cache();
  return model(ids, cache);
}

template <class B>
lab::Decoder<B> load_with(const B& backend, const std::string& name, const nlohmann::json& changes) {
  const TempDir folder;
  copy_with(folder, name, changes);
  return {backend, folder.path()};
}

}  // namespace decoder_tests
