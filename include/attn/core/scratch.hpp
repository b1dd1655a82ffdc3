#pragma once

#include <cstddef>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

/// Hands out aligned pieces of one block. Without a block it only counts, so the code that lays out scratch
/// memory also measures it.
class Arena {
 public:
  static constexpr auto kAlignment = static_cast<std::int64_t>(Host::kAlignment);

  explicit Arena(std::byte* block = nullptr) : block_(block) {}

  template <class T>
  T* take(std::int64_t count) {
    T* const piece = block_ == nullptr ? nullptr : reinterpret_cast<T*>(block_ + used_);
    used_ += round_up(count * static_cast<std::int64_t>(sizeof(T)), kAlignment);
    return piece;
  }

  std::int64_t used() const { return used_; }

 private:
  std::byte* block_;
  std::int64_t used_ = 0;
};

/// The scratch memory of one operation: the caller's if given, else its own.
template <class Space>
class Scratch {
 public:
  /// What a caller must lend for `bytes` of use, wherever it starts.
  static std::int64_t to_lend(std::int64_t bytes) { return bytes + Arena::kAlignment; }

  Scratch(std::int64_t bytes, Workspace<Space> lent, Space space = {},
          const char* size_query = "attn::workspace_bytes") {
    if (!lent.given()) {
      own_ = {{bytes}, Uninitialised{}, space};
      block_ = own_.data();
      return;
    }
    if (lent.size() < to_lend(bytes) || !lent.contiguous()) {
      fail<ArgumentError>("workspace: it has ", lent.size(), " bytes; expected ", to_lend(bytes),
                          " or more, contiguous. Ask ", size_query, " for the size");
    }
    block_ = lent.data() + (0 - reinterpret_cast<std::uintptr_t>(lent.data())) % Host::kAlignment;
  }

  std::byte* data() const { return block_; }

 private:
  Tensor<std::byte, Space> own_;
  std::byte* block_;
};

}  // namespace attn::detail
