#pragma once

// Gives any bytes to one of the lab's readers. It may refuse them with a FileError of one line that starts
// with the path; anything else that escapes is a finding.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/checkpoint.hpp"
#include "attn/lab/chunk_store.hpp"
#include "attn/lab/config.hpp"
#include "attn/lab/tokenizer.hpp"
#include "support/temp_dir.hpp"

namespace fuzz {

namespace fs = std::filesystem;
namespace lab = attn::lab;

inline void expect(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("expected " + promise);
}

/// Whether `read` ended without a refusal.
template <class Read>
bool accepts(const TempDir& folder, const Read& read) {
  try {
    read();
    return true;
  } catch (const lab::FileError& error) {
    const std::string message = error.what();
    const bool is_one_line = std::ranges::none_of(message, [](unsigned char byte) { return byte < ' '; });
    expect(is_one_line && message.starts_with(folder.path().string()), "a path and one line, not " + message);
    return false;
  }
}

/// A file of weights, or else an index of shards.
inline bool read_safetensors(const TempDir& folder, std::string_view bytes) {
  if (bytes.starts_with("{\"")) {
    const fs::path index = folder.write("sharded/model.safetensors.index.json", bytes);
    return accepts(folder, [&] {
      for (const auto& [shard, tensors] : lab::detail::read_shard_index(index)) {
        const fs::path file = (index.parent_path() / shard).lexically_normal();
        expect(file.has_filename() && file.parent_path() == index.parent_path(), "a shard in the folder");
      }
    });
  }
  const fs::path path = folder.write("model.safetensors", bytes);
  return accepts(folder, [&] {
    const lab::detail::Safetensors file(path);
    for (const std::string& name : file.names()) {
      accepts(folder, [&] {
        expect(file.read(name).shape() == file.shape(name), "a tensor of its stated shape");
        file.read_matrix(name);
      });
    }
    const lab::Checkpoint checkpoint(folder.path());
  });
}

inline void check_rotation(const lab::PositionConfig& config) {
  for (const auto* const layer : {&config.rope.front(), &config.rope.back()}) {
    if (!*layer || (*layer)->axial) continue;
    const attn::position::Rope rope = (*layer)->rope();
    for (const double frequency : rope.frequencies())
      expect(std::isfinite(frequency) && frequency >= 0, "finite frequencies");
  }
}

inline bool read_config(const TempDir& folder, std::string_view bytes) {
  const fs::path path = folder.write("config.json", bytes);
  bool is_read = accepts(folder, [&] {
    const lab::ModelConfig config = lab::read_config(folder.path());
    expect(std::ssize(config.windows) == config.layers && std::ssize(config.scales) == config.layers,
           "a window and a scale for each layer");
    expect(config.head_dim > 0 && config.heads % config.kv_heads == 0, "heads that can be built");
  });
  for (const lab::Tower tower : {lab::Tower::Text, lab::Tower::Vision})
    is_read |= accepts(folder, [&] { check_rotation(lab::read_positions(path, tower)); });
  return is_read;
}

inline bool read_tokenizer(const TempDir& folder, std::string_view bytes) {
  const fs::path path = folder.write("tokenizer.json", bytes);
  return accepts(folder, [&] {
    const lab::Tokenizer tokenizer(path);
    std::vector<std::int32_t> ids = tokenizer.prefix();
    for (const std::string_view text :
         {"", " ", "It's  the 12345th\r\n\tcafe\u0301 \u2581\u65E5\U0001F600<s> <|endoftext|>aaaa "}) {
      tokenizer.append_literal(text, ids);
      for (const std::int32_t id : tokenizer.encode(text)) ids.push_back(id);
    }
    for (const std::int32_t id : ids) expect(id >= 0 && id < tokenizer.size(), "ids in the vocabulary");
    static_cast<void>(tokenizer.decode(ids));
  });
}

/// As the fixture of this element type, whose key ends in `last_id`.
template <class T>
bool read_chunk_as(const TempDir& folder, std::string_view bytes, std::int32_t last_id) {
  const lab::ChunkKey key{"30a3dfcccb487ba6e569c912fea8d1c2", {1, 70000, 300, last_id}, 1, 40, 5000};
  lab::ChunkStore<T> store({.folder = folder.path(), .on_refused = [](const auto& error) { throw error; }});
  folder.write(store.path(key).filename(), bytes);
  return accepts(folder, [&] {
    const lab::StoredChunk<T> chunk = store.find(key).value();
    for (std::int64_t at = 0; at < chunk.layers(); ++at)
      expect(chunk.layer(at)->keys.extent(2) == key.tokens(), "a row for each token");
  });
}

inline bool read_chunk(const TempDir& folder, std::string_view bytes) {
  if (bytes.find("\"BF16\"") != std::string_view::npos) return read_chunk_as<attn::bf16>(folder, bytes, 1);
  if (bytes.find("\"F16\"") != std::string_view::npos) return read_chunk_as<attn::f16>(folder, bytes, 2);
  return read_chunk_as<float>(folder, bytes, 0);
}

struct Reader {
  std::string_view name;
  bool (*read)(const TempDir&, std::string_view);  ///< true if the bytes were accepted
};

inline constexpr std::array<Reader, 4> kReaders{{{"safetensors", read_safetensors},
                                                 {"config", read_config},
                                                 {"tokenizer", read_tokenizer},
                                                 {"chunk", read_chunk}}};

}  // namespace fuzz
