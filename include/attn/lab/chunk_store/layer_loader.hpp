#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/lab/chunk_store/stored_chunk.hpp"
#include "attn/lab/files.hpp"
#include "attn/layer/chunk.hpp"

namespace attn::lab {

/// The file of one of a `LayerLoader`'s chunks failed.
class DamagedChunk : public FileError {
 public:
  DamagedChunk(const FileError& cause, std::size_t chunk) : FileError(cause), chunk_(chunk) {}

  /// Its index among the chunks that the loader was given.
  std::size_t chunk() const { return chunk_; }

 private:
  std::size_t chunk_;
};

/// Hands out some chunks layer by layer, and reads the following layer on a thread while the caller computes.
template <class T>
class LayerLoader {
 public:
  /// One layer of each chunk.
  using Layer = std::vector<std::shared_ptr<const ChunkKv<T>>>;

  /// Starts to read layer 0.
  explicit LayerLoader(std::vector<StoredChunk<T>> chunks)
      : chunks_(std::make_shared<const Chunks>(std::move(chunks))) {
    for (std::size_t at = 0; at < chunks_->size(); ++at) {
      const StoredChunk<T>& chunk = (*chunks_)[at];
      if (chunk.layers() != layers()) {
        detail::fail<ShapeError>("LayerLoader: chunk ", at, " has ", chunk.layers(), " layers; expected ",
                                 layers(), ", as chunk 0 has");
      }
      reads_files_ = reads_files_ || chunk.is_on_disk();
    }
    read_ahead();
  }

  /// Layer 0, then 1, and so on. Throws `DamagedChunk`, and then stays at that layer.
  Layer next() {
    if (chunks_->empty()) return {};
    if (next_ == layers()) {
      detail::fail<ArgumentError>("LayerLoader::next: all ", layers(), " layers were handed out already");
    }
    Layer layer = ahead_.valid() ? ahead_.get() : read(*chunks_, next_);
    ++next_;
    read_ahead();
    return layer;
  }

 private:
  using Chunks = std::vector<StoredChunk<T>>;

  static Layer read(const Chunks& chunks, std::int64_t index) {
    Layer layer;
    layer.reserve(chunks.size());
    try {
      for (const StoredChunk<T>& chunk : chunks) layer.push_back(chunk.layer(index));
    } catch (const FileError& error) {
      throw DamagedChunk(error, layer.size());
    }
    return layer;
  }

  std::int64_t layers() const { return chunks_->front().layers(); }

  /// Where no thread can be started, `next` does the reading.
  void read_ahead() {
    if (!reads_files_ || next_ == layers()) return;
    ahead_ = std::async([chunks = chunks_, index = next_] { return read(*chunks, index); });
  }

  std::shared_ptr<const Chunks> chunks_;
  bool reads_files_ = false;
  std::int64_t next_ = 0;
  std::future<Layer> ahead_;
};

}  // namespace attn::lab
