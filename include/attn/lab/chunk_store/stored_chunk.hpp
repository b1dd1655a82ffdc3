#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/lab/chunk_store/memory.hpp"
#include "attn/lab/chunk_store/reader.hpp"
#include "attn/layer/chunk.hpp"

namespace attn::lab {
namespace detail {

/// A chunk's file, whose layers pass into the store's memory as they are read, if there is room for them all.
template <class T>
class ChunkOnDisk {
 public:
  ChunkOnDisk(RegularFile file, const ChunkKey& key, std::weak_ptr<ChunkMemory<T>> memory)
      : reader_(std::move(file), key),
        key_(key_bytes(key)),
        memory_(std::move(memory)),
        held_(std::make_shared<HeldLayers<T>>(reader_.layers())) {}

  ChunkOnDisk(const ChunkOnDisk&) = delete;
  ChunkOnDisk& operator=(const ChunkOnDisk&) = delete;
  ~ChunkOnDisk() {
    const auto memory = memory_.lock();
    if (memory && !held_->is_whole()) memory->release(key_, held_);
  }

  const std::shared_ptr<HeldLayers<T>>& held() const { return held_; }

  std::shared_ptr<const ChunkKv<T>> read(std::size_t at) {
    auto layer = std::make_shared<const ChunkKv<T>>(reader_.read(at));
    if (has_room()) held_->set(at, layer);
    return layer;
  }

 private:
  bool has_room() {
    const std::lock_guard lock(mutex_);
    if (!has_room_) {
      const auto memory = memory_.lock();
      has_room_ = memory && !reader_.is_outdated() && memory->reserve(key_, held_, reader_.bytes());
    }
    return *has_room_;
  }

  ChunkReader<T> reader_;
  std::string key_;
  std::weak_ptr<ChunkMemory<T>> memory_;
  std::shared_ptr<HeldLayers<T>> held_;
  std::mutex mutex_;
  std::optional<bool> has_room_;  // settled by the first layer read
};

}  // namespace detail

template <class T>
class ChunkStore;

/// A chunk in memory or in a file. Copies are cheap, work from any thread, and stay valid whatever becomes of
/// the store.
template <class T>
class StoredChunk {
 public:
  std::int64_t layers() const { return static_cast<std::int64_t>(held_->size()); }

  /// Whether it was found in a file.
  bool is_on_disk() const { return file_ != nullptr; }

  /// Reads and verifies the layer if it is not in memory. Throws `FileError` if that fails.
  std::shared_ptr<const ChunkKv<T>> layer(std::int64_t index) const {
    if (index < 0 || index >= layers()) {
      detail::fail<ArgumentError>("StoredChunk::layer: layer is ", index, "; expected 0 to ", layers() - 1);
    }
    const auto at = static_cast<std::size_t>(index);
    if (auto held = held_->get(at)) return held;
    return file_->read(at);
  }

 private:
  friend class ChunkStore<T>;

  explicit StoredChunk(std::shared_ptr<detail::HeldLayers<T>> held) : held_(std::move(held)) {}
  explicit StoredChunk(std::shared_ptr<detail::ChunkOnDisk<T>> file)
      : held_(file->held()), file_(std::move(file)) {}

  std::shared_ptr<detail::HeldLayers<T>> held_;
  std::shared_ptr<detail::ChunkOnDisk<T>> file_;
};

}  // namespace attn::lab
