#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "attn/core/codes.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/coded_narrow.hpp"
#include "attn/cpu/decode.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/placed.hpp"
#include "attn/cpu/tile_codes.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A tile for `CodedNarrow`. It gives codes where the products can read them, and else the rows of `Plain`.
template <class Plain, class C>
class CodedTile : public Plain {
  using T = typename C::Value;
  using Layout = CodedNarrow;

 public:
  CodedTile(const C& call, const float* rotated, Arena& arena)
      : Plain(call, rotated, arena),
        source_(call.source),
        dim_(static_cast<int>(call.problem.dim)),
        value_dim_(static_cast<int>(call.problem.value_dim)),
        reads_keys_(!call.rotate_keys && Layout::reads_key_codes(dim_)),
        reads_values_(value_dim_ > 0 && source_.codes.values.given() &&
                      Layout::reads_value_codes(value_dim_, source_.coding)) {
    codes_.coding = source_.coding;
    codes_.key_bytes = static_cast<int>(source_.codes.keys.extent(3));
    codes_.value_bytes = reads_values_ ? static_cast<int>(source_.codes.values.extent(3)) : 0;
    codes_.folded = arena.take<float>(Layout::kRows * dim_);
  }

  void move_to(Head head, Range indices) {
    Plain::move_to(head, indices);
    lists_.move_to(head, indices);
    head_ = head;
    is_coded_ = is_coded(source_, head, indices.max);
    is_looking_ = has_codes_ = false;
  }

  CodesOrRows<T> keys() {
    return is_coded_ && reads_keys_ ? codes() : CodesOrRows<T>{nullptr, &Plain::keys()};
  }
  CodesOrRows<T> values() {
    return is_coded_ && reads_values_ ? codes() : CodesOrRows<T>{nullptr, &Plain::values()};
  }

  bool values_are_finite() {
    if (values().codes == nullptr) return Plain::values_are_finite();
    const Coding coding = codes_.coding;
    bool is_finite = true;
    for (std::int64_t nth = 0; nth < coding.groups(value_dim_); ++nth) {
      for (int i = 0; i < this->count(); ++i)
        is_finite &= std::isfinite(
            read_grid(codes_.value(i) + coding.grid_offset(value_dim_, nth))(coding.top_code()));
    }
    return is_finite;
  }

  CodesOrRows<T> finite_values() { return {nullptr, &Plain::finite_values()}; }

  void look_ahead(int panels) {
    if (std::exchange(is_looking_, true)) return;
    const std::int32_t first = this->indices().max + 1;
    const int count = std::min(Layout::kTileKeys, static_cast<int>(source_.count(head_) - first));
    if (count <= 0 || !is_coded(source_, head_, first + count - 1)) return Plain::look_ahead(panels);
    codes();
    touch_pages(source_, source_.codes, source_.coded(head_), head_, this->indices().min);
    touch_positions(source_, head_, {first, first + count - 1});
    for (const int i : {0, count / 3, 2 * count / 3, count - 1})
      __builtin_prefetch(source_.block_numbers.key(head_, source_.stored_index(head_, first + i)));
    list(first, count, lists_.next());
    lists_.next_is_filled(first, count);
    codes_.next_rows = lists_.next();
    codes_.next_grids = block(first - 1) + 2 * dim_;
    // For the products that read decoded copies.
    this->ahead().aim(lists_.next(), count,
                      Layout::steps_per_key(panels, reads_keys_ ? 0 : dim_, reads_values_ ? 0 : value_dim_),
                      codes_.key_bytes,
                      value_dim_ > 0 ? static_cast<int>(source_.codes.values.extent(3)) : 0);
  }

 private:
  const float* block(std::int32_t index) const {
    return source_.block(head_, source_.stored_index(head_, index));
  }

  void list(std::int32_t first, int count, Lookahead::Row* to) const {
    for_each_placed_token(source_, source_.codes, 0, head_, first, count,
                          [to](int i, const std::uint8_t* key, const std::uint8_t* value) {
                            to[i] = {key, value};
                          });
    std::fill(to + count, to + TileCodes::kListed, to[count - 1]);
  }

  CodesOrRows<T> codes() {
    if (!std::exchange(has_codes_, true)) {
      if (!lists_.has_own()) list(this->indices().min, this->count(), lists_.own());
      codes_.rows = codes_.next_rows = lists_.own();
      find_runs();
      codes_.next_grids = codes_.runs[0].block;
    }
    return {&codes_, nullptr};
  }

  /// A run is a whole block unless eviction, or the tile's edge, has cut it.
  void find_runs() {
    const std::int32_t start = this->indices().min;
    TileCodes::Run* run = codes_.runs;
    for (int first = 0; first < this->count(); first = run++->end) {
      *run = {block(start + first), first + std::min(this->count() - first, codes_.coding.group)};
      if (block(start + run->end - 1) == run->block) continue;
      for (run->end = first + 1; block(start + run->end) == run->block;) ++run->end;
    }
  }

  const typename C::Source& source_;
  int dim_;
  int value_dim_;
  bool reads_keys_;
  bool reads_values_;
  Head head_;
  TileCodes codes_;
  RowLists<TileCodes::kListed> lists_;
  bool is_coded_ = false;  ///< all of the tile
  bool is_looking_ = false;
  bool has_codes_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
