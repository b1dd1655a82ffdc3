#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn::mpi {

/// `count` consecutive tokens of the whole sequence, from the index `first`.
struct Run {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The tokens that one rank holds, in rising order. Together the ranks must hold each token once; a shard may
/// be of any size, or empty.
class Shard {
 public:
  Shard() = default;
  Shard(std::initializer_list<Run> runs) {
    for (const Run& run : runs) add(run);
  }

  /// Adds tokens beyond those held.
  void add(Run run) {
    if (run.first < end() || run.count < 0 || run.count > detail::kPositionLimit - run.first) {
      detail::fail<ArgumentError>("mpi::Shard: a run has ", run.count, " tokens from ", run.first,
                                  "; expected 0 or more, at indices from ", end(), " to ",
                                  detail::kPositionLimit - 1);
    }
    if (run.count == 0) return;
    if (runs_.empty() || run.first > end()) runs_.push_back({run.first, 0});
    runs_.back().count += run.count;
    tokens_ += run.count;
  }

  /// None is empty, and no two touch.
  const std::vector<Run>& runs() const { return runs_; }
  std::int64_t tokens() const { return tokens_; }

  /// One past the last index.
  std::int64_t end() const { return runs_.empty() ? 0 : runs_.back().first + runs_.back().count; }

 private:
  std::vector<Run> runs_;
  std::int64_t tokens_ = 0;
};

}  // namespace attn::mpi

namespace attn::detail::sharded {

inline void check_dealing(const char* operation, std::int64_t tokens, std::int64_t rank, std::int64_t ranks) {
  if (tokens < 0 || tokens > kPositionLimit)
    fail<ArgumentError>(operation, ": tokens is ", tokens, "; expected 0 to ", kPositionLimit);
  if (rank < 0 || rank >= ranks)
    fail<ArgumentError>(operation, ": rank is ", rank, " of ", ranks, " ranks; expected 0 to ranks - 1");
}

/// The `nth` of `parts` runs that cut `tokens` as evenly as can be.
inline mpi::Run even_run(std::int64_t tokens, std::int64_t nth, std::int64_t parts) {
  const std::int64_t first = tokens * nth / parts;
  return {first, tokens * (nth + 1) / parts - first};
}

}  // namespace attn::detail::sharded

namespace attn::mpi {

/// Cuts the sequence into twice as many runs as ranks, and gives rank r the r-th from each end. Under a
/// causal mask, every rank then has the same work.
inline Shard zigzag(std::int64_t tokens, int rank, int ranks) {
  detail::sharded::check_dealing("mpi::zigzag", tokens, rank, ranks);
  const std::int64_t parts = 2 * std::int64_t{ranks};
  return {detail::sharded::even_run(tokens, rank, parts),
          detail::sharded::even_run(tokens, parts - 1 - rank, parts)};
}

/// Deals runs of `width` tokens to the ranks in turn. That also balances work which changes along the text,
/// as under documents of different lengths.
inline Shard striped(std::int64_t tokens, int rank, int ranks, std::int64_t width = 512) {
  detail::sharded::check_dealing("mpi::striped", tokens, rank, ranks);
  if (width < 1 || width > detail::kPositionLimit)
    detail::fail<ArgumentError>("mpi::striped: width is ", width, "; expected 1 to ", detail::kPositionLimit);
  Shard shard;
  for (std::int64_t first = rank * width; first < tokens; first += ranks * width)
    shard.add({first, std::min(width, tokens - first)});
  return shard;
}

/// A copy of a shard's tokens, from the whole of [batch, heads, tokens, dim] or [batch, heads, tokens].
template <Backend B, TensorLike X>
Tensor<typename X::Value, typename B::Space> take(const B& backend, const Shard& shard, const X& whole) {
  Shape shape = whole.shape();
  if (shape.rank() < 3 || shape[2] < shard.end()) {
    detail::fail<ShapeError>("mpi::take: the tensor is ", shape, "; expected ", shard.end(),
                             " tokens or more, along its third axis");
  }
  shape[2] = shard.tokens();
  auto own = detail::unfilled<typename X::Value>(backend, shape);
  if (own.size() == 0) return own;
  std::int64_t taken = 0;
  for (const Run& run : shard.runs()) {
    detail::copy(backend, detail::read_only(whole).slice(2, run.first, run.count),
                 own.view().slice(2, taken, run.count));
    taken += run.count;
  }
  return own;
}

}  // namespace attn::mpi
