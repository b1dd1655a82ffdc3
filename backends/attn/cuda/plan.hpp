#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"

// Which block takes which queries and keys. Nothing here depends on the device or on the rest of the batch,
// so neither do the bits.

namespace attn::detail::gpu {

/// The query rows of a block: some tokens of some heads of one group, head after head.
struct alignas(16) QueryBlock {
  std::int32_t first_head;
  std::int32_t heads;
  std::int32_t first_token;
  std::int32_t tokens;

  ATTN_HD int rows() const { return heads * tokens; }
  ATTN_HD std::int32_t head(int row) const { return first_head + row / tokens; }
  ATTN_HD std::int32_t token(int row) const { return first_token + row % tokens; }
};

/// Cuts a group's queries into blocks. Few queries, as in decoding, share a block with other heads of the
/// group, so that K and V are read once for all of them.
class Folding {
 public:
  /// There must be a query.
  Folding(const Problem& p, int rows)
      : group_(static_cast<std::int32_t>(p.heads / p.kv_heads)),
        queries_(static_cast<std::int32_t>(p.queries)),
        tokens_(smaller(queries_, rows)),
        heads_(smaller(group_, rows / tokens_)),
        token_blocks_(static_cast<std::int32_t>(ceil_div(queries_, tokens_))),
        head_blocks_(static_cast<std::int32_t>(ceil_div(group_, heads_))) {}

  /// With one head to a block.
  static Folding apart(const Problem& p, int rows) {
    Folding folding(p, rows);
    folding.heads_ = 1;
    folding.head_blocks_ = folding.group_;
    return folding;
  }

  /// Per KV head.
  ATTN_HD std::int64_t blocks() const { return std::int64_t{token_blocks_} * head_blocks_; }

  /// The last tokens come first: under a causal mask they have the most work.
  ATTN_HD QueryBlock block(std::int32_t kv_head, std::int32_t index) const {
    const std::int32_t member = index % head_blocks_ * heads_;
    const std::int32_t token = (token_blocks_ - 1 - index / head_blocks_) * tokens_;
    return {kv_head * group_ + member, smaller(heads_, group_ - member), token,
            smaller(tokens_, queries_ - token)};
  }

  /// Rows that include those of the blocks from `first` to `last`.
  ATTN_HD QueryBlock around(std::int32_t kv_head, std::int32_t first, std::int32_t last) const {
    const QueryBlock latest = block(kv_head, first);
    if (first == last) return latest;
    const std::int32_t token = block(kv_head, last).first_token;
    return {kv_head * group_, group_, token, latest.first_token + latest.tokens - token};
  }

 private:
  std::int32_t group_;
  std::int32_t queries_;
  std::int32_t tokens_;
  std::int32_t heads_;
  std::int32_t token_blocks_;
  std::int32_t head_blocks_;
};

/// From `begin` up to, and not including, `end`.
struct Span {
  std::int32_t begin;
  std::int32_t end;
};

/// Shares out a head's keys among several blocks, when a sequence has too few queries to fill a GPU.
class Splitting {
 public:
  /// An H100 holds 528 decode blocks at once. Prefill blocks are far larger, and one to a multiprocessor will
  /// do. A part is long enough for its results to be small beside what it reads, and a prompt that attends to
  /// itself has only one.
  Splitting(const Problem& p, const Folding& folding, int rows)
      : most_(static_cast<std::int32_t>(
            larger<std::int64_t>(1, (rows <= 32 ? 512 : 128) / (p.kv_heads * folding.blocks())))),
        least_keys_(static_cast<std::int32_t>(
            smaller<std::int64_t>(INT32_MAX, larger<std::int64_t>(larger(256, 8 * rows), 4 * p.queries)))) {}

  std::int32_t most() const { return most_; }

  /// It never falls as `keys` grows.
  ATTN_HD std::int32_t parts(std::int32_t keys) const {
    return larger(1, smaller(most_, keys / least_keys_));
  }

  /// One part's tiles of `tile_keys` keys; none for a part that these keys do not need.
  ATTN_HD Span tiles(std::int32_t keys, std::int32_t part, int tile_keys) const {
    const auto all = static_cast<std::int32_t>(ceil_div(keys, tile_keys));
    const std::int32_t each = (all + parts(keys) - 1) / parts(keys);
    const auto begin = static_cast<std::int32_t>(smaller<std::int64_t>(all, std::int64_t{part} * each));
    return {begin, smaller(all, begin + each)};
  }

 private:
  std::int32_t most_;
  std::int32_t least_keys_;
};

}  // namespace attn::detail::gpu
