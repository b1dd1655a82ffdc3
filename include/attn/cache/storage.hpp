#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "attn/core/lend.hpp"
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

/// A contiguous host table in the backend's memory. Unlike `to`, it never waits for a device.
template <class B, class T>
Tensor<T, typename B::Space> upload(const B& backend, View<const T> table) {
  auto copy = unfilled<T>(backend, table.shape());
  if (copy.size() > 0) {
    const auto tables = lender(backend);
    const std::span<const T> all(table.data(), static_cast<std::size_t>(table.size()));
    backend.space().copy(copy.data(), lend(tables, all), copy.bytes());
  }
  return copy;
}

/// The room that storage takes when `needed` outgrows it. Doubling an evicted cache would take back much of
/// what eviction freed.
inline std::int64_t grown(std::int64_t room, std::int64_t needed, bool was_evicted) {
  return larger(needed, room + room / (was_evicted ? 8 : 1));
}

/// The tokens that storage makes room for at its first append.
template <class Rows>
std::int64_t first_room_of([[maybe_unused]] const Rows& rows) {
  if constexpr (requires { rows.first_room(); }) {
    return rows.first_room();
  } else {
    return 0;
  }
}

template <class Space, class... Parts>
void hand_over_all(Space space, const Parts&... parts) {
  (parts.hand_over(space), ...);
}

/// An optional tensor that snapshots of a cache share. Its third axis, if any, counts tokens.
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

 private:
  std::shared_ptr<Tensor<T, Space>> tensor_;
};

/// Puts a value back as it was, unless `commit` is called first. One that changes shared memory mends that in
/// its `roll_back(saved)`.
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
    if (target_ == nullptr) return;
    if constexpr (requires { target_->roll_back(saved_); }) target_->roll_back(saved_);
    *target_ = std::move(saved_);
  }

  void commit() { target_ = nullptr; }

 private:
  State* target_;
  State saved_;
};

}  // namespace detail
}  // namespace attn
