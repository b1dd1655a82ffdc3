#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

namespace attn {

/// The memory that a cache holds.
struct CacheBytes {
  std::int64_t payload = 0;      ///< the keys and values of its tokens
  std::int64_t bookkeeping = 0;  ///< their positions, and what scorers asked for
  std::int64_t reserved = 0;     ///< room for tokens to come

  std::int64_t total() const { return payload + bookkeeping + reserved; }

  CacheBytes& operator+=(const CacheBytes& other) {
    payload += other.payload;
    bookkeeping += other.bookkeeping;
    reserved += other.reserved;
    return *this;
  }
};

namespace detail {

template <class T, class Space>
struct GatherToken {
  View<const T, Space> from;
  View<const std::int32_t, Space> indices;
  T* to;
  std::int64_t width;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, indices.extent(1), indices.extent(2));
    const T* const token = from.at(at.batch, at.head, *indices.at(at.batch, at.head, at.token));
    for (std::int64_t c = lane.first; c < width; c += lane.step) to[row * width + c] = token[c];
  }
};

/// An optional tensor, [batch, heads, tokens] or [batch, heads, tokens, dim], that snapshots of a cache
/// share.
template <class T, class Space>
class Column {
 public:
  Column() = default;
  Column(Tensor<T, Space> tensor) : tensor_(std::make_shared<Tensor<T, Space>>(std::move(tensor))) {}

  bool given() const { return tensor_ != nullptr; }
  View<T, Space> view() const { return given() ? tensor_->view() : View<T, Space>{}; }
  std::int64_t bytes() const { return given() ? static_cast<std::int64_t>(tensor_->bytes()) : 0; }
  View<const T, Space> first(std::int64_t tokens) const {
    return given() ? view().slice(2, 0, tokens) : view();
  }
  Column clone() const { return given() ? Column(*tensor_) : Column(); }

  void hand_over(Space space) const {
    if (given()) tensor_->hand_over(space);
  }

  /// A new column of `shape` that starts with this one's first `tokens` tokens and goes on with zeros.
  template <class B>
  Column extended(const B& backend, std::int64_t tokens, const Shape& shape) const {
    auto longer = zeros<T>(backend, shape);
    if (given()) copy(backend, first(tokens), longer.view().slice(2, 0, tokens));
    return longer;
  }

  /// A new column of just the tokens at `indices`, [batch, heads, kept].
  template <class B>
  Column gathered(const B& backend, View<const std::int32_t, Space> indices) const {
    if (!given()) return {};
    const View<const T, Space> from = view();
    const std::int64_t width = from.rank() == 4 ? from.extent(3) : 1;
    Shape shape = from.shape();
    shape[2] = indices.extent(2);
    auto result = unfilled<T>(backend, shape);
    for_each_row(backend, indices.size(), width, GatherToken<T, Space>{from, indices, result.data(), width});
    return result;
  }

 private:
  std::shared_ptr<Tensor<T, Space>> tensor_;
};

/// Puts a value back as it was, unless `commit` is called first.
template <class State>
class [[nodiscard]] Undo {
 public:
  explicit Undo(State& state) : target_(&state), saved_(state) {}
  Undo(Undo&& other) noexcept
      : target_(std::exchange(other.target_, nullptr)), saved_(std::move(other.saved_)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  Undo& operator=(Undo&&) = delete;

  ~Undo() {
    if (target_ != nullptr) *target_ = std::move(saved_);
  }

  void commit() { target_ = nullptr; }

 private:
  State* target_;
  State saved_;
};

}  // namespace detail
}  // namespace attn
