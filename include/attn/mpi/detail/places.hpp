#pragma once

#include <concepts>
#include <cstdint>
#include <numeric>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mpi/shard.hpp"

// Where a rank's tokens stand in the whole sequence.

namespace attn::detail::sharded {

/// Some tokens' rising indices: a table in the backend's memory, or else a count from `first`.
struct Indices {
  const std::int32_t* table = nullptr;
  std::int32_t first = 0;

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t operator()(std::int32_t own) const {
    return table != nullptr ? table[own] : first + own;
  }
  ATTN_HD Range operator()(Range own) const { return {(*this)(own.min), (*this)(own.max)}; }
};

/// The map of `Reindexed`, for a call on some queries and some keys.
struct WholeIndices {
  Indices queries;
  Indices keys;

  template <class SiteOrTile>
  ATTN_HD ATTN_DETAIL_INLINE void restore(SiteOrTile& own) const {
    own.q_index = queries(own.q_index);
    own.k_index = keys(own.k_index);
  }
};

/// Each of a shard's indices, plus `added`.
template <class B>
Tensor<std::int32_t, typename B::Space> numbered(const B& backend, const mpi::Shard& shard,
                                                 std::int64_t added) {
  Tensor<std::int32_t> numbers({shard.tokens()}, Uninitialised{});
  std::int32_t* next = numbers.data();
  for (const mpi::Run& run : shard.runs()) {
    std::iota(next, next + run.count, static_cast<std::int32_t>(run.first + added));
    next += run.count;
  }
  if constexpr (std::same_as<typename B::Space, Host>) {
    return numbers;
  } else {
    return to(backend, numbers);
  }
}

/// A number for each token, as [batch, heads, tokens].
template <class Space>
View<const std::int32_t, Space> for_all_heads(const std::int32_t* numbers, const Shape& shape) {
  return {numbers, {shape[0], shape[1], shape[2]}, {0, 0, 1}};
}

/// The indices and positions of a rank's queries, or of its keys.
template <class Space>
class Places {
 public:
  /// `shape` is that of its q or k. `given` has the caller's table, or else the position of index 0.
  template <class B>
  Places(const B& backend, const mpi::Shard& shard, const Shape& shape, const Positions<Space>& given)
      : on_host_(numbered(Serial{}, shard, 0)),
        indices_(to(backend, on_host_)),
        counted_(given.table.given() ? Tensor<std::int32_t, Space>() : numbered(backend, shard, given.first)),
        positions_(given.table.given() ? given.table : for_all_heads<Space>(counted_.data(), shape)),
        first_(given.first) {}

  /// Whether positions follow from indices, and so rise and are the same for all heads.
  bool are_counted() const { return counted_.given(); }

  /// [tokens], and [batch, heads, tokens].
  View<const std::int32_t, Space> index_table() const { return indices_; }
  View<const std::int32_t, Space> position_table() const { return positions_; }

  /// The same for a run of this rank's own tokens. Kernels are faster without a table.
  Indices indices(mpi::Run own) const {
    if (is_unbroken(own)) return {nullptr, first_index(own)};
    return {indices_.data() + own.first};
  }
  Positions<Space> positions(mpi::Run own) const {
    if (are_counted() && is_unbroken(own)) return {.first = first_ + first_index(own)};
    return {positions_.slice(2, own.first, own.count)};
  }

 private:
  std::int32_t first_index(mpi::Run own) const { return own.count == 0 ? 0 : on_host_(own.first); }
  bool is_unbroken(mpi::Run own) const {
    return own.count == 0 || on_host_(own.first + own.count - 1) - on_host_(own.first) == own.count - 1;
  }

  Tensor<std::int32_t> on_host_;
  Tensor<std::int32_t, Space> indices_;
  Tensor<std::int32_t, Space> counted_;
  View<const std::int32_t, Space> positions_;
  std::int32_t first_;
};

}  // namespace attn::detail::sharded
