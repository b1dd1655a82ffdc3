#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <numeric>
#include <type_traits>
#include <utility>

#include "attn/cache/copy_tokens.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/ops/prepare.hpp"
#include "attn/select/evidence.hpp"

// The part of the evidence that depends on what holds the tokens, and not on the spec.

namespace attn::detail {

/// A cache of the library's own, as opposed to an engine's pages or any other tile source.
template <class X>
concept KeepsRecords = requires(const X& cache) {
  cache.records();
};

/// Writes a head's positions, and its count and end; the count is -1 if it cannot be scored.
template <class Source>
struct DescribeHead {
  using Table = View<std::int32_t, typename Source::Space>;

  Source source;
  Table positions;
  Table extents;  ///< [2, batch, kv_heads]

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, positions.extent(1), 1);
    const Head head{at.batch, at.head};
    const std::int32_t held = source.count(head);
    bool is_sound = !miscounted(source, head) && held >= 0 && held <= positions.extent(2);
    for (std::int32_t i = lane.first; is_sound && i < held; i += lane.step)
      *positions.at(at.batch, at.head, i) = source.position(head, i);
    if (lane.first > 0) return;
    if constexpr (!HasKeyEncoding<Source>) {
      std::int32_t last = -1;
      for (std::int32_t i = 0; is_sound && i < held; ++i) {
        is_sound = last < source.position(head, i);
        last = source.position(head, i);
      }
      is_sound = is_sound && last < end_position(source, head);
    }
    *extents.at(0, at.batch, at.head) = is_sound ? held : -1;
    *extents.at(1, at.batch, at.head) = is_sound ? static_cast<std::int32_t>(end_position(source, head)) : 0;
  }
};

/// Gives `parts.source` its rows: where they lie if they are stored as they came, and otherwise as copies.
template <class B, class Source, class T, class Space>
void take_rows(const B& backend, const Source& source, EvidenceParts<T, Space>& parts) {
  if constexpr (std::same_as<Source, CacheSource<T, Space>>) {
    if (!source.picks.given()) {
      parts.source.rows = source.rows;
      return;
    }
  }
  const Needs& needs = parts.needs;
  if (!needs.keys_and_values && !needs.unrotated_keys && !needs.recent_mass && !needs.distance) return;
  parts.copied_keys = copy_keys(backend, source);
  parts.copied_values = copy_values(backend, source);
  parts.source.rows = {parts.copied_keys.view(), parts.copied_values.view()};
}

template <class T, class Space>
void take_latest(View<const T, Space> queries, View<const std::int32_t> indices,
                 EvidenceParts<T, Space>& parts) {
  const std::int64_t count = std::min(parts.needs.queries, queries.extent(2));
  parts.tables.unrotated_queries = queries.slice(2, queries.extent(2) - count, count);
  parts.query_indices = to_host(indices.slice(0, queries.extent(2) - count, count));
}

/// Makes the copies that a scorer may write. `of_heads` is how many numbers each head has.
template <class B, class T, class Space>
select::Evidence<T, Space> with_state(const B& backend, EvidenceParts<T, Space> parts,
                                      std::int64_t of_heads) {
  const SourceShape& held = parts.source.extents;
  if (parts.needs.state && !parts.state.given())
    parts.state = zeros<float>(backend, {held.batch, held.kv_heads, held.keys});
  if (parts.needs.head_state > 0 && !parts.head_state.given())
    parts.head_state = zeros<double>(backend, {held.batch, held.kv_heads, of_heads});
  parts.tables.held = parts.source;
  parts.tables.state = parts.state.view();
  parts.head_state_view = parts.head_state.view();
  return select::Evidence<T, Space>(std::move(parts));
}

template <class B, KeepsRecords Cache>
auto open_evidence(const char* operation, const B& backend, const Cache& cache, const Needs& needs) {
  using T = typename Cache::Value;
  using Space = typename B::Space;
  static_assert(std::same_as<typename Cache::Space, Space>, "attn: the cache is not in the backend's memory");
  check_needs(operation, needs);
  cache.check_records(operation, needs);
  if ((needs.mass || needs.queries > 0) && !cache.observed()) {
    fail<ArgumentError>(operation,
                        ": the cache has not seen its latest tokens' queries; expected observe() first");
  }
  const auto source = cache.source();
  const auto& records = cache.records();
  EvidenceParts<T, Space> parts{needs, cache.counts(), {cache.held(), {}}, cache.seen()};
  parts.tables.first_position = static_cast<std::int32_t>(cache.first_position());
  parts.has_gaps = cache.counts().total() < cache.counts().heads() * parts.text_length();
  parts.scale = records.scale();
  take_rows(backend, source, parts);
  if (needs.mass) parts.tables.mass = records.mass();
  if (needs.queries > 0 && records.queries().given())
    take_latest(records.queries(), records.query_indices(), parts);
  if (needs.query_moments) parts.moments = records.moments();
  if (needs.state) parts.state = cast<float>(backend, records.state());
  parts.head_state_is_new = !records.head_state().given();
  if (needs.head_state > 0 && !parts.head_state_is_new)
    parts.head_state = cast<double>(backend, records.head_state());
  return with_state(backend, std::move(parts), cache.needs().head_state);
}

/// Reads a source's counts and positions, for which it waits for a device.
template <class B, class Source, class T, class Space>
void describe(const char* operation, const B& backend, const Source& source, EvidenceParts<T, Space>& parts) {
  check_device_code<Space, Role::Source, Source, Head>();
  const SourceShape shape = source.shape();
  const std::int64_t heads = shape.batch * shape.kv_heads;
  parts.positions = zeros<std::int32_t>(backend, {shape.batch, shape.kv_heads, shape.keys});
  auto described = unfilled<std::int32_t>(backend, {2, shape.batch, shape.kv_heads});
  for_each_row(backend, heads, shape.keys,
               DescribeHead<Source>{source, parts.positions.view(), described.view()});
  const Tensor<std::int32_t> extents = move_to_host(backend, std::move(described));
  for (std::int64_t head = 0; head < heads; ++head) {
    if (extents.data()[head] >= 0) continue;
    fail<ArgumentError>(operation, ": KV head ", head % shape.kv_heads, " of sequence ",
                        head / shape.kv_heads,
                        " has faulty tables; expected a count within the source, and rising positions");
  }
  const auto numbers = [&](std::int64_t first) {
    return Counts<Space>::of(backend, shape.batch, shape.kv_heads,
                             [&](std::int64_t head) { return extents.data()[first + head]; });
  };
  parts.counts = numbers(0);
  parts.ends = numbers(heads);
  parts.end = parts.ends.most();
  parts.has_gaps = parts.counts.total() < heads * parts.end;
  parts.source = {
      {shape, parts.counts.view(), {parts.positions.view()}, parts.ends.view(), key_encoding(source)}, {}};
}

template <class B, class X, class T, class Space>
auto open_evidence(const char* operation, const B& backend, const X& holder, const Needs& needs,
                   const select::Observed<T, Space>& observed) {
  const auto source = make_source(operation, Options<Space>{}, holder);
  static_assert(std::same_as<typename decltype(source)::Space, Space>,
                "attn: the keys are not in the backend's memory; use attn::to");
  check_needs(operation, needs);
  const bool lacks_mass = needs.mass && !observed.mass.given();
  if (lacks_mass || (needs.queries > 0 && observed.queries.extent(2) == 0)) {
    fail<ArgumentError>(operation, ": the scorer needs ", lacks_mass ? "mass" : "queries",
                        ", which only a cache records; expected a select::Observed that has that");
  }
  EvidenceParts<T, Space> parts{needs, {}};
  describe(operation, backend, source, parts);
  take_rows(backend, source, parts);
  if (needs.mass) {
    check_shape(operation, "mass", observed.mass.shape(), parts.positions.shape());
    parts.tables.mass = observed.mass;
  }
  if (needs.queries > 0) {
    const std::int64_t queries = checked_problem(operation, observed.queries.shape(), source.shape()).queries;
    Tensor<std::int32_t> indices({queries});
    std::iota(indices.begin(), indices.end(), 0);
    take_latest(observed.queries, read_only(indices), parts);
    if (needs.query_moments)
      parts.moments.add(backend, observed.queries, needs.skipped_queries - (parts.end - queries));
  }
  return with_state(backend, std::move(parts), needs.head_state);
}

template <class B, class X>
auto open_evidence(const char* operation, const B& backend, const X& holder, const Needs& needs) {
  return open_evidence(operation, backend, holder, needs,
                       select::Observed<typename X::Value, typename B::Space>{});
}

}  // namespace attn::detail
