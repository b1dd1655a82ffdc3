#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/layer/chunk.hpp"

namespace attn::lab::detail {

/// A chunk's layers in memory. Those of a file arrive one by one, from any thread.
template <class T>
class HeldLayers {
 public:
  using Layer = std::shared_ptr<const ChunkKv<T>>;

  explicit HeldLayers(std::size_t count) : layers_(count) {}

  std::size_t size() const { return layers_.size(); }

  /// Null until it is set.
  Layer get(std::size_t at) const {
    const std::lock_guard lock(mutex_);
    return layers_[at];
  }

  void set(std::size_t at, Layer layer) {
    const std::lock_guard lock(mutex_);
    layers_[at] = std::move(layer);
  }

  bool is_whole() const {
    const std::lock_guard lock(mutex_);
    return std::find(layers_.begin(), layers_.end(), nullptr) == layers_.end();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Layer> layers_;
};

/// Chunks by the bytes of their keys, up to a limit. The least recently used goes first.
template <class T>
class ChunkMemory {
 public:
  using Chunk = std::shared_ptr<HeldLayers<T>>;

 private:
  struct Entry {
    std::string key;
    Chunk chunk;
    std::int64_t bytes;
  };

  using Places = std::map<std::string_view, typename std::list<Entry>::iterator>;  // views of the entries

 public:
  /// One entry with all its memory, so that adding it cannot fail.
  struct Prepared {
    std::list<Entry> entry;
    Places place;
  };

  static Prepared prepare(std::string key, Chunk chunk, std::int64_t bytes) {
    Prepared prepared;
    prepared.entry.push_back({std::move(key), std::move(chunk), bytes});
    prepared.place.emplace(prepared.entry.front().key, prepared.entry.begin());
    return prepared;
  }

  explicit ChunkMemory(std::int64_t limit) : limit_(limit) {}

  std::int64_t bytes() const {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

  /// Null unless all its layers are here.
  Chunk find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end() || !found->second->chunk->is_whole()) return nullptr;
    by_age_.splice(by_age_.end(), by_age_, found->second);
    return found->second->chunk;
  }

  void put(Prepared prepared) {
    const std::lock_guard lock(mutex_);
    const std::int64_t bytes = prepared.entry.front().bytes;
    drop(prepared.entry.front().key);
    if (bytes > limit_) return;
    while (bytes > limit_ - bytes_) drop(by_age_.front().key);
    add(std::move(prepared));
  }

  /// Counts a chunk that is about to be read, if there is room. Chunks in use stay, as dropping them would
  /// free nothing.
  bool reserve(const std::string& key, Chunk chunk, std::int64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes > limit_ || places_.contains(key)) return false;
    std::vector<const Entry*> unused;
    std::int64_t room = limit_ - bytes_;
    for (auto entry = by_age_.begin(); entry != by_age_.end() && room < bytes; ++entry) {
      if (entry->chunk.use_count() > 1) continue;
      unused.push_back(&*entry);
      room += entry->bytes;
    }
    if (room < bytes) return false;
    for (const Entry* entry : unused) drop(entry->key);
    add(prepare(key, std::move(chunk), bytes));
    return true;
  }

  /// Undoes `reserve`, unless another chunk has the key by now.
  void release(const std::string& key, const Chunk& chunk) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found != places_.end() && found->second->chunk == chunk) drop(key);
  }

  void erase(const std::string& key) {
    const std::lock_guard lock(mutex_);
    drop(key);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    places_.clear();
    by_age_.clear();
    bytes_ = 0;
  }

 private:
  void add(Prepared prepared) {
    bytes_ += prepared.entry.front().bytes;
    places_.merge(prepared.place);
    by_age_.splice(by_age_.end(), prepared.entry);
  }

  void drop(std::string_view key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return;
    const auto entry = found->second;
    bytes_ -= entry->bytes;
    places_.erase(found);
    by_age_.erase(entry);
  }

  mutable std::mutex mutex_;
  std::int64_t limit_;
  std::int64_t bytes_ = 0;
  std::list<Entry> by_age_;
  Places places_;
};

}  // namespace attn::lab::detail
