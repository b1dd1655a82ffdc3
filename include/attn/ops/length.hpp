#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/core/error.hpp"
#include "attn/core/source.hpp"
#include "attn/ops/checks.hpp"
#include "attn/ops/packed.hpp"

// Works out what a `Problem` says of positions, without reading device memory.

namespace attn::detail {

/// One past the largest position of `tokens` tokens in any of a sequence's heads.
template <class Space>
std::optional<std::int64_t> length_of(const Positions<Space>& positions, std::int32_t batch,
                                      std::int64_t tokens) {
  if (!positions.table.given()) return positions.first + tokens;
  if (!std::same_as<Space, Host>) return {};
  const std::int64_t heads = positions.table.stride(1) == 0 ? 1 : positions.table.extent(1);
  std::int32_t last = -1;
  for (std::int32_t head = 0; head < heads; ++head) {
    for (std::int32_t index = 0; index < tokens; ++index)
      last = std::max(last, positions(batch, head, index));
  }
  return std::int64_t{last} + 1;
}

/// The same for queries, which may be packed.
template <class Space>
std::optional<std::int64_t> length_of(const Positions<Space>& positions, NotPacked /*starts*/,
                                      std::int32_t batch, std::int64_t queries) {
  return length_of(positions, batch, queries);
}

template <class Space>
std::optional<std::int64_t> length_of(const Positions<Space>& positions, const Starts& starts,
                                      std::int32_t batch, std::int64_t /*queries*/) {
  const EvenSequences own = EvenSequences::one(starts, batch);
  return length_of(Positions<Space>{own.of(positions.table), positions.first}, 0, own.queries);
}

/// The same for a source's keys. A user's own source does not say.
template <class Source>
std::optional<std::int64_t> length_of(const Source& source, std::int32_t batch) {
  if constexpr (requires { source.length(batch); }) {
    // The heads of an engine's pages may end apart.
    std::optional<std::int64_t> length = source.length(batch);
    for (Head head{batch, 1}; length && head.kv_head < source.shape().kv_heads; ++head.kv_head)
      length = std::max(*length, end_position(source, head));
    return length;
  } else if constexpr (std::same_as<Source, DenseSource<typename Source::Value, typename Source::Space>>) {
    if (!source.counts.given()) return length_of(source.positions, batch, source.keys.extent(2));
    if (!std::same_as<typename Source::Space, Host>) return {};
    std::int64_t length = 0;
    for (Head head{batch, 0}; head.kv_head < source.keys.extent(1); ++head.kv_head) {
      const std::int32_t count = source.count(head);
      if (count > 0)
        length = std::max(length, std::int64_t{source.position_range(head, {0, count - 1}).max} + 1);
    }
    return length;
  } else {
    return {};
  }
}

/// Whether a source's positions are known to rise. Those of a cache and of `Pages` do, and only they have
/// an `encoding`.
template <class Source>
bool positions_rise(const Source& source) {
  if constexpr (std::same_as<Source, DenseSource<typename Source::Value, typename Source::Space>>) {
    return !source.positions.table.given();
  } else {
    return HasKeyEncoding<Source>;
  }
}

/// The length of a call's longest sequence, or 0 if the host cannot tell.
///
/// `of_sequence(batch)` gives each one's. A rotation that follows the length needs them all to be equal, or a
/// sequence's result would depend on its neighbours.
template <class Measure>
std::int64_t checked_length(const char* operation, std::int64_t batch, const Measure& of_sequence,
                            std::optional<std::int64_t> stated, bool is_followed) {
  std::int64_t least = kPositionLimit;
  std::int64_t most = 0;
  bool is_known = true;
  for (std::int32_t sequence = 0; is_known && sequence < batch; ++sequence) {
    const std::optional<std::int64_t> length = of_sequence(sequence);
    is_known = length.has_value();
    least = std::min(least, length.value_or(least));
    most = std::max(most, length.value_or(0));
  }
  if (stated) {
    if (*stated < std::max<std::int64_t>(most, 1) || *stated > kPositionLimit) {
      fail<ArgumentError>(operation, ": length is ", *stated, "; expected ", std::max<std::int64_t>(most, 1),
                          " to ", kPositionLimit, ", so that it holds every position");
    }
    return *stated;
  }
  if (is_followed && !is_known) {
    fail<ArgumentError>(
        operation,
        ": the rotation follows the sequence's length, which the host cannot read from device "
        "tables or a tile source; expected Rope::at_length, or Options::length where a call has options");
  }
  if (is_followed && least < most) {
    fail<ArgumentError>(
        operation, ": the rotation follows the sequence's length, and the batch has lengths ", least, " to ",
        most, "; expected one length, Rope::at_length, or Options::length where a call has options");
  }
  return is_known ? most : 0;
}

/// A length that `checked_length` accepts as stated for a source's keys.
template <class Source>
std::int64_t any_length(const char* operation, const Source& source) {
  const auto of_keys = [&source](std::int32_t batch) { return length_of(source, batch); };
  const std::int64_t known = checked_length(operation, source.shape().batch, of_keys, {}, false);
  return known > 0 ? known : larger<std::int64_t>(source.shape().keys, 1);
}

}  // namespace attn::detail
