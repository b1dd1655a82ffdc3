#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/paired.hpp"
#include "attn/cpu/side.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Copies rows of floats as bf16, with a zero after an odd last channel. False if that would lose a bit.
[[gnu::noinline]] inline bool narrow_rows(const float* const* from, int count, int dim, bf16* to,
                                          const bf16** rows) {
  for (int i = 0; i < count; ++i, to += round_up(dim, 2)) {
    rows[i] = to;
    if (dim % 2 != 0) to[dim] = bf16(0.0F);
    for (int c = 0; c < dim; ++c) {
      const auto bits = std::bit_cast<std::uint32_t>(from[i][c]);
      if (!fits_bf16(bits)) return false;
      to[c] = std::bit_cast<bf16>(static_cast<std::uint16_t>(bits >> 16U));
    }
  }
  return true;
}

/// A tile for `Paired`. It gives pairs wherever the numbers are bf16, however they lie, so that strides and
/// pages change no bit. Others, such as dequantised ones, come as the rows of `Plain`.
template <class Plain, class C>
class PairedTile : public Plain {
 public:
  PairedTile(const C& call, const float* rotated, Arena& arena)
      : Plain(call, rotated, arena),
        source_(call.source),
        dim_(static_cast<int>(call.problem.dim)),
        value_dim_(static_cast<int>(call.problem.value_dim)),
        key_copies_(arena.take<bf16>(Paired::kTileKeys * round_up(dim_, 2))),
        value_copies_(arena.take<bf16>(Paired::kTileKeys * round_up(value_dim_, 2))),
        values_(value_dim_, arena) {}

  void move_to(Head head, Range indices) {
    Plain::move_to(head, indices);
    head_ = head;
    has_keys_ = has_values_ = false;
  }

  /// Rows of whole pairs, or null. Not for a call that rotates.
  const bf16* const* paired_keys() {
    if (!std::exchange(has_keys_, true)) {
      keys_fit_ = (dim_ % 2 == 0 && point_at<true>(key_rows_)) ||
                  narrow_rows(Plain::keys().floats, this->count(), dim_, key_copies_, key_rows_);
    }
    return keys_fit_ ? key_rows_ : nullptr;
  }

  PairsOrRows values() {
    if (values_fit()) return {&values_, nullptr, false};
    return {nullptr, &Plain::values(), false};
  }

  PairsOrRows finite_values() {
    if (values_fit()) return {&values_, nullptr, true};
    return {nullptr, &Plain::finite_values(), true};
  }

  bool values_are_finite() { return values_fit() ? values_.are_finite() : Plain::values_are_finite(); }

 private:
  template <bool Keys>
  bool point_at(const bf16** rows) const {
    return Side<typename C::Source, Keys>::for_each_row(source_, head_, this->indices().min, this->count(),
                                                        [rows](int i, const bf16* row) { rows[i] = row; });
  }

  bool values_fit() {
    if (!std::exchange(has_values_, true)) {
      values_fit_ = value_dim_ > 0 &&
                    (point_at<false>(value_rows_) || narrow_rows(Plain::values().floats, this->count(),
                                                                 value_dim_, value_copies_, value_rows_));
      if (values_fit_) values_.fill(value_rows_, this->count());
    }
    return values_fit_;
  }

  const typename C::Source& source_;
  int dim_;
  int value_dim_;
  bf16* key_copies_;
  bf16* value_copies_;
  PairedValues values_;
  Head head_;
  const bf16* key_rows_[Paired::kTileKeys];
  const bf16* value_rows_[Paired::kTileKeys];
  bool has_keys_ = false;
  bool has_values_ = false;
  bool keys_fit_ = false;
  bool values_fit_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
