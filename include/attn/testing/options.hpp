#pragma once

#include <cstdint>

namespace attn::testing {

/// The problem that `check` poses. A policy with tables sets the sizes that they were made for.
struct Options {
  std::int64_t batch = 2;
  std::int64_t heads = 4;

  /// 0 means half of `heads` if that is even, or else all.
  std::int64_t kv_heads = 0;

  /// 0 means 32, or the rotation's dim if that is more.
  std::int64_t dim = 0;

  /// The longest text: every position is below it. Make it exceed a window's width or a trained length.
  std::int64_t tokens = 1100;

  /// Above 0, every call has just this many queries and `tokens` keys, as a table of that shape needs.
  std::int64_t queries = 0;

  /// The policy means to read `q_index` or `k_index`, so decoding need not equal prefill.
  bool reads_indices = false;

  std::uint64_t seed = 0;
};

}  // namespace attn::testing
