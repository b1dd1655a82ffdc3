#pragma once

#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/dense.hpp"
#include "attn/cache/quantised/encode.hpp"
#include "attn/cache/quantised/source.hpp"
#include "attn/cache/quantised/split.hpp"
#include "attn/cache/state.hpp"
#include "attn/cache/storage.hpp"
#include "attn/cache/timeline.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/core/codes.hpp"

namespace attn::detail {

/// Older tokens as codes, in `ByteRows` of any storage, and recent ones as they came.
template <class T, class ByteRows>
class QuantisedRows {
 public:
  using Value = T;
  using Space = typename ByteRows::Space;

  QuantisedRows() = default;
  QuantisedRows(Coding coding, std::int64_t window, ByteRows empty)
      : coding_(coding),
        window_(window),
        codes_(std::move(empty)),
        blocks_(first_room() / coding.group),
        block_numbers_(first_room()) {}

  std::int64_t first_room() const { return first_room_of(codes_); }

  QuantisedSource<T, Space> source(const HeldTokens<Space>& held) const {
    const Placed<const T, Space> recent = source_over(held, recent_.placed()).rows;
    if (!has_codes_) return {held, recent};
    return {
        held, recent, coded().view(), coding_, codes_.placed(), blocks_.placed(), block_numbers_.placed()};
  }

  CacheBytes bytes() const {
    CacheBytes all = block_numbers_.bytes();
    all.bookkeeping += std::exchange(all.payload, 0);
    all += recent_.bytes();
    all += codes_.bytes();
    all += blocks_.bytes();
    return all;
  }

  void hand_over(Space space) const { hand_over_all(space, recent_, codes_, blocks_, block_numbers_); }

  QuantisedRows clone() const {
    QuantisedRows own = *this;
    own.recent_ = recent_.clone();
    own.codes_ = codes_.clone();
    own.blocks_ = blocks_.clone();
    own.block_numbers_ = block_numbers_.clone();
    return own;
  }

  void roll_back([[maybe_unused]] const QuantisedRows& saved) noexcept {
    if constexpr (RollsBack<ByteRows>) codes_.roll_back(saved.codes_);
  }

  template <class B>
  void append(const B& backend, View<const T, Space> k, View<const T, Space> v, const Counts<Space>& added) {
    recent_.append(backend, k, v, added);
  }

  /// Codes every block that lies wholly before the window.
  template <class B>
  void flush(const B& backend, const HeldTokens<Space>& held) {
    const std::int64_t end = (held.ends.added - window_) / coding_.group * coding_.group;
    if (end <= coded_end_) return;
    const DueTokens<Space> due = due_before(backend, end, held);
    coded_end_ = end;
    if (due.tokens.most() == 0) return;
    const Encoded<Space> fresh =
        encode_tokens(backend, coding_, recent_.placed(), due, blocks_.counts().view());
    codes_.append(backend, fresh.keys.view(), fresh.values.view(), due.tokens);
    blocks_.append(backend, fresh.blocks.view(), {}, due.blocks);
    block_numbers_.append(backend, fresh.block_numbers.view(), {}, due.tokens);
    has_codes_ = true;
    drop_oldest_recent(backend, due.tokens);
  }

  /// Codes move unchanged, and a block's grids go with its last token.
  template <class B>
  void keep(const B& backend, View<const std::int32_t, Space> indices, const Counts<Space>& kept) {
    if (!has_codes_) return recent_.keep(backend, indices, kept);
    const SplitSelection<Space> split =
        split_selection(backend, indices, kept, coded().view(), block_numbers_.placed());
    codes_.keep(backend, indices, split.coded);
    recent_.keep(backend, split.recent_indices.view(), split.recent);
    blocks_.keep(backend, split.block_indices.view(), split.blocks);
    block_numbers_ = {};
    block_numbers_.append(backend, split.block_numbers.view(), {}, split.coded);
  }

  template <class B>
  void fit(const B& backend) {
    recent_.fit(backend);
    if (!has_codes_) return;
    codes_.fit(backend);
    blocks_.fit(backend);
    block_numbers_.fit(backend);
  }

 private:
  const Counts<Space>& coded() const { return block_numbers_.counts(); }

  /// The recent tokens at positions before `end`, by block. If any were evicted it must read the positions,
  /// and so waits for a device.
  template <class B>
  DueTokens<Space> due_before(const B& backend, std::int64_t end, const HeldTokens<Space>& held) const {
    const Counts<Space>& recent = recent_.counts();
    const bool has_gaps = recent.is_ragged() || recent.most() != held.ends.added - coded_end_;
    const Tensor<std::int32_t> positions =
        has_gaps ? to_host(backend, held.positions.table) : Tensor<std::int32_t>();
    const auto position = [&](std::int64_t head, std::int64_t i) -> std::int64_t {
      return has_gaps ? positions.data()[head * positions.extent(2) + coded()[head] + i] : coded_end_ + i;
    };
    const std::int64_t most_blocks = smaller((end - coded_end_) / coding_.group, recent.most());
    Tensor<std::int32_t> bounds({recent.batch(), recent.kv_heads(), most_blocks + 1});
    const auto bounds_of = [&](std::int64_t head) { return bounds.data() + head * bounds.extent(2); };
    const Counts<Space> blocks = recent.per_head(backend, [&](std::int64_t head) {
      std::int64_t count = 0;
      std::int64_t block_end = 0;
      for (std::int32_t i = 0; i < recent[head] && position(head, i) < end; ++i) {
        if (position(head, i) >= block_end) {
          block_end = round_up(position(head, i) + 1, coding_.group);
          ++count;
        }
        bounds_of(head)[count] = i + 1;
      }
      return count;
    });
    return {recent.per_head(backend, [&](std::int64_t head) { return bounds_of(head)[blocks[head]]; }),
            blocks, upload(backend, read_only(bounds))};
  }

  template <class B>
  void drop_oldest_recent(const B& backend, const Counts<Space>& dropped) {
    const auto left =
        dropped.per_head(backend, [&](std::int64_t head) { return recent_.counts()[head] - dropped[head]; });
    auto indices = unfilled<std::int32_t>(backend, {left.batch(), left.kv_heads(), left.most()});
    for_each_token(backend, indices.shape(), IndexAround<Space>{indices.view(), {}, dropped.view()});
    recent_.keep(backend, indices.view(), left);
  }

  Coding coding_;
  std::int64_t window_ = 0;     ///< the latest positions, which are never coded
  std::int64_t coded_end_ = 0;  ///< tokens before this position are coded
  bool has_codes_ = false;      ///< false until the three below have a shape
  ByteRows codes_;
  DenseRows<float, Space> blocks_;                ///< the keys' grids
  DenseRows<std::int32_t, Space> block_numbers_;  ///< of each coded token, since eviction leaves gaps
  DenseRows<T, Space> recent_;
};

}  // namespace attn::detail
