#pragma once

#include <cstdint>
#include <optional>

#include "attn/core/space.hpp"
#include "attn/core/view.hpp"
#include "attn/mpi/shard.hpp"

namespace attn::mpi {

/// What a sharded call may say beyond its tensors. Positions default as in `attn::Options`, over the whole
/// sequence. The ranks must give the same fields, and but for the shard and the tables the same values.
template <class Space = Host>
struct Options {
  /// For `prefill`: this rank's queries, if they are other tokens than its keys, as in cross-attention.
  std::optional<Shard> queries = {};

  /// The positions of the first query and the first key of the whole sequence.
  std::optional<std::int64_t> q_start = {};
  std::optional<std::int64_t> k_start = {};

  /// The positions of this rank's own tokens, shaped as in `attn::Options`.
  View<const std::int32_t, Space> q_positions = {};
  View<const std::int32_t, Space> k_positions = {};

  /// By default, one past the largest position on any rank.
  std::optional<std::int64_t> length = {};

  /// For `prefill`: about the most tokens that travel at once. A rank has room for two such parcels. By
  /// default it is a sixteenth of the largest shard, and at least 4,096.
  std::optional<std::int64_t> parcel_tokens = {};
};

}  // namespace attn::mpi
