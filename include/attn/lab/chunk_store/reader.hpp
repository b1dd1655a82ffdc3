#pragma once

#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/tensor.hpp"
#include "attn/lab/chunk_store/format.hpp"
#include "attn/lab/chunk_store/header.hpp"
#include "attn/lab/regular_file.hpp"
#include "attn/layer/chunk.hpp"

namespace attn::lab::detail {

/// Keeps a file open while such files take at most a quarter of the descriptors that the process may have.
class KeptOpen {
 public:
  explicit KeptOpen(RegularFile file) {
    if (++count() <= ::sysconf(_SC_OPEN_MAX) / 4) {
      file_ = std::move(file);
    } else {
      --count();
    }
  }

  KeptOpen(const KeptOpen&) = delete;
  KeptOpen& operator=(const KeptOpen&) = delete;
  ~KeptOpen() {
    if (file_) --count();
  }

  /// Null if it had to be closed.
  const RegularFile* get() const { return file_ ? &*file_ : nullptr; }

 private:
  static std::atomic<std::int64_t>& count() {
    static std::atomic<std::int64_t> open = 0;
    return open;
  }

  std::optional<RegularFile> file_;
};

/// Reads the layers of a file whose header it has verified, from any thread.
template <class T>
class ChunkReader {
 public:
  ChunkReader(RegularFile file, const ChunkKey& key)
      : path_(file.path()),
        layers_(ChunkHeader(file).layers(key, chunk_dtype<T>())),
        file_(std::move(file)) {}

  std::size_t layers() const { return layers_.size(); }

  /// Whether it goes on reading a file that was deleted or replaced.
  bool is_outdated() const { return file_.get() != nullptr && file_.get()->is_unlinked(); }

  /// Of all keys and values.
  std::int64_t bytes() const {
    std::size_t sum = 0;
    for (const LayerPlace& place : layers_) sum += place.keys.bytes + place.values.bytes;
    return static_cast<std::int64_t>(sum);
  }

  /// A file that is opened again may be another by now, and then fails the checksum that was read at first.
  ChunkKv<T> read(std::size_t layer) const {
    return file_.get() ? read(*file_.get(), layer) : read(RegularFile(path_), layer);
  }

 private:
  ChunkKv<T> read(const RegularFile& file, std::size_t layer) const {
    const auto rows = [&](const TensorPlace& place) {
      if (place.shape.rank() == 0) return Tensor<T>();
      Tensor<T> tensor(place.shape, attn::detail::Uninitialised{});
      file.read(place.offset, place.bytes, tensor.data());
      return tensor;
    };
    const LayerPlace& place = layers_[layer];
    ChunkKv<T> kv{rows(place.keys), rows(place.values), place.first_position,
                  std::vector<double>(place.frequencies.bytes / sizeof(double))};
    file.read(place.frequencies.offset, place.frequencies.bytes, kv.frequencies.data());
    if (const std::string found = layer_checksum(kv); found != place.checksum) {
      fail_file(path_, "was altered: layer ", layer, " has the checksum ", found, "; expected ",
                printable(place.checksum));
    }
    return kv;
  }

  std::filesystem::path path_;
  std::vector<LayerPlace> layers_;
  KeptOpen file_;
};

}  // namespace attn::lab::detail
