#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/cache/source.hpp"
#include "attn/cache/storage.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

/// A number of tokens for each KV head of a batch, known to the host and to kernels. Copies share their
/// tables, and equal numbers need none.
template <class Space>
class Counts {
 public:
  Counts() = default;
  Counts(std::int64_t batch, std::int64_t kv_heads, std::int64_t each)
      : batch_(batch), kv_heads_(kv_heads), added_(each) {}

  /// `count(head)` gives each head's, counting through the batch.
  template <class B, class Count>
  static Counts of(const B& backend, std::int64_t batch, std::int64_t kv_heads, const Count& count) {
    Tensor<std::int32_t> table({batch, kv_heads});
    for (std::int64_t head = 0; head < table.size(); ++head)
      table.data()[head] = static_cast<std::int32_t>(count(head));
    if (table.size() == 0) return {batch, kv_heads, 0};
    const auto [least, most] = std::minmax_element(table.begin(), table.end());
    if (*least == *most) return {batch, kv_heads, *most};
    Counts ragged(batch, kv_heads, 0);
    ragged.most_in_table_ = *most;
    if constexpr (!std::same_as<Space, Host>) ragged.on_device_ = upload(backend, read_only(table));
    ragged.on_host_ = std::move(table);
    return ragged;
  }

  /// From [batch, kv_heads].
  template <class B>
  static Counts of(const B& backend, const Tensor<std::int32_t>& table) {
    return of(backend, table.extent(0), table.extent(1),
              [&](std::int64_t head) { return table.data()[head]; });
  }

  /// Other numbers for the same heads.
  template <class B, class Count>
  Counts per_head(const B& backend, const Count& count) const {
    return of(backend, batch_, kv_heads_, count);
  }

  std::int64_t batch() const { return batch_; }
  std::int64_t kv_heads() const { return kv_heads_; }
  std::int64_t heads() const { return batch_ * kv_heads_; }
  bool is_ragged() const { return on_host_.given(); }

  std::int64_t operator[](std::int64_t head) const {
    return added_ + (is_ragged() ? on_host_.view().data()[head] : 0);
  }

  std::int64_t most() const { return added_ + most_in_table_; }

  std::int64_t total() const {
    std::int64_t sum = 0;
    for (std::int64_t head = 0; head < heads(); ++head) sum += (*this)[head];
    return sum;
  }

  PerHead<Space> view() const {
    if constexpr (std::same_as<Space, Host>) {
      return {on_host_.view(), static_cast<std::int32_t>(added_)};
    } else {
      return {on_device_.view(), static_cast<std::int32_t>(added_)};
    }
  }

  Counts plus(std::int64_t each) const {
    Counts more = *this;
    more.added_ += each;
    return more;
  }

  template <class B>
  Counts plus(const B& backend, const Counts& other) const {
    if (!other.is_ragged()) return plus(other.added_);
    return per_head(backend, [&](std::int64_t head) { return (*this)[head] + other[head]; });
  }

  std::int64_t bytes() const { return on_host_.bytes(); }
  void hand_over(Space space) const { on_device_.hand_over(space); }

 private:
  std::int64_t batch_ = 0;
  std::int64_t kv_heads_ = 0;
  std::int64_t added_ = 0;
  std::int64_t most_in_table_ = 0;
  Column<std::int32_t, Host> on_host_;
  Column<std::int32_t, Space> on_device_;
};

}  // namespace attn::detail
