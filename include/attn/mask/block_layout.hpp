#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/divisor.hpp"

namespace attn {

namespace detail {

/// A square grid of bits per head. Offsets are 32-bit, which SIMD can gather with.
struct BlockLayoutView {
  const std::uint32_t* bits;
  PositionDivisor block;
  std::int32_t blocks;
  std::int32_t row_words;
  std::int32_t head_words;  ///< 0 if all heads share one grid

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const {
    const std::int32_t row = block.quotient(s.q_pos);
    const std::int32_t column = block.quotient(s.k_pos);
    const std::uint32_t word = bits[s.head * head_words + clamp(row) * row_words + (clamp(column) >> 5)];
    const std::int32_t outside = (row ^ clamp(row)) | (column ^ clamp(column));
    return (word >> (column & 31) & (outside == 0 ? 1U : 0U)) != 0;
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    const Range rows{block.quotient(tile.q_pos.min), block.quotient(tile.q_pos.max)};
    const Range columns{block.quotient(tile.k_pos.min), block.quotient(tile.k_pos.max)};
    if (smaller(rows.max, columns.max) < 0 || larger(rows.min, columns.min) >= blocks) return Coverage::Empty;
    bool some_kept = false;
    bool some_hidden = smaller(rows.min, columns.min) < 0 || larger(rows.max, columns.max) >= blocks;
    const std::int32_t first = clamp(columns.min);
    const std::int32_t last = clamp(columns.max);
    ATTN_DETAIL_GPU_ROLL
    for (std::int32_t row = clamp(rows.min); row <= clamp(rows.max); ++row) {
      ATTN_DETAIL_GPU_ROLL
      for (std::int32_t at = first >> 5; at <= last >> 5; ++at) {
        const std::uint32_t asked = ~0U << larger(first - 32 * at, 0) & ~0U >> larger(32 * at + 31 - last, 0);
        const std::uint32_t kept = bits[tile.head * head_words + row * row_words + at] & asked;
        some_kept = some_kept || kept != 0;
        some_hidden = some_hidden || kept != asked;
        if (some_kept && some_hidden) return Coverage::Partial;
      }
    }
    return some_kept ? Coverage::Full : Coverage::Empty;
  }

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t clamp(std::int32_t index) const {
    return smaller(larger(index, 0), blocks - 1);
  }
};

/// A block layout while it is being filled.
class BlockGrid {
 public:
  BlockGrid(const char* mask, std::int64_t heads, std::int64_t blocks) {
    constexpr double kMostBlocks = 0x1p31;
    if (static_cast<double>(heads) * static_cast<double>(blocks) * static_cast<double>(round_up(blocks, 32)) >
        kMostBlocks) {
      fail<ArgumentError>(mask, ": the layout has ", heads, " x ", blocks, " x ", blocks,
                          " blocks; expected at most 2^31. Choose a larger block");
    }
    bits_ = Tensor<std::uint32_t>({heads, blocks, ceil_div(blocks, 32)});
  }

  void keep(std::int64_t head, std::int64_t row, std::int64_t column) {
    bits_(head, row, column / 32) |= 1U << (column % 32);
  }

  Tensor<std::uint32_t> release() && { return std::move(bits_); }

 private:
  Tensor<std::uint32_t> bits_;
};

}  // namespace detail

namespace mask {

/// What `BlockSparse` and `BigBird` are, and what their `to(backend)` returns. Copies share the layout.
template <class Space = Host>
class BlockLayout {
 public:
  /// The same mask with its layout in the backend's memory. Without this, a GPU gets a copy at each call.
  template <Backend B>
  BlockLayout<typename B::Space> to(const B& backend) const {
    return {name_, attn::to(backend, *bits_), view_.block.value(), length_};
  }

  ATTN_HD bool operator()(Site site) const {
    detail::check_readable<Space>(name_);
    return view_(site);
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    detail::check_readable<Space>(name_);
    return view_.classify(tile);
  }

  template <class B>
  detail::BlockLayoutView bind([[maybe_unused]] const B& backend, const Problem& problem) const {
    if (bits_->extent(0) != 1 && bits_->extent(0) != problem.heads) {
      detail::fail<ShapeError>(name_, ": it was made for ", bits_->extent(0), " heads and q has ",
                               problem.heads, "; expected as many, or 1 that all share");
    }
    detail::check_mask_length(name_, length_, problem);
    detail::BlockLayoutView bound = view_;
    if constexpr (!std::same_as<Space, typename B::Space>) {
      static_assert(std::same_as<Space, Host>, "attn: the mask's layout is not in the backend's memory");
      bound.bits = lend(backend, std::span(bits_->data(), static_cast<std::size_t>(bits_->size())));
    }
    return bound;
  }

 protected:
  /// Calls that go beyond the blocks, or beyond `length` positions, are refused.
  BlockLayout(const char* name, Tensor<std::uint32_t, Space> bits, std::int32_t block,
              std::int64_t length = INT64_MAX)
      : name_(name),
        length_(detail::smaller(length, bits.extent(1) * block)),
        bits_(std::make_shared<const Tensor<std::uint32_t, Space>>(std::move(bits))),
        view_{bits_->data(), detail::PositionDivisor(block), static_cast<std::int32_t>(bits_->extent(1)),
              static_cast<std::int32_t>(bits_->extent(2)),
              static_cast<std::int32_t>(bits_->extent(0) == 1 ? 0 : bits_->extent(1) * bits_->extent(2))} {}

 private:
  template <class>
  friend class BlockLayout;

  const char* name_;
  std::int64_t length_;
  std::shared_ptr<const Tensor<std::uint32_t, Space>> bits_;
  detail::BlockLayoutView view_;
};

}  // namespace mask
}  // namespace attn
