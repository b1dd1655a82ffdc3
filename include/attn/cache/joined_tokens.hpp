#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

/// A table, [batch, kv_heads, n], made of others that lie end to end along the batch. Joining the same tables
/// again leaves earlier views valid.
template <class Space>
class JoinedTable {
 public:
  using Part = View<const std::int32_t, Space>;

  template <class B>
  Part join(const B& backend, const std::vector<Part>& parts) {
    Shape shape{0, parts.front().extent(1), 0};
    for (const Part& part : parts)
      shape = {shape[0] + part.extent(0), shape[1], larger(shape[2], part.extent(2))};
    table_.hand_over(backend.space());
    if (table_.shape() != shape) table_ = zeros<std::int32_t>(backend, shape);
    std::int64_t first = 0;
    for (const Part& part : parts) {
      copy(backend, part, table_.view().slice(0, first, part.extent(0)).slice(2, 0, part.extent(2)));
      first += part.extent(0);
    }
    return table_;
  }

 private:
  Tensor<std::int32_t, Space> table_;
};

/// The same for a number of each head, which the host knows.
template <class Space>
class JoinedCounts {
 public:
  template <class B>
  PerHead<Space> join(const B& backend, const std::vector<Counts<Space>>& parts) {
    std::vector<std::int64_t> all;
    std::int64_t batch = 0;
    for (const Counts<Space>& part : parts) {
      batch += part.batch();
      for (std::int64_t head = 0; head < part.heads(); ++head) all.push_back(part[head]);
    }
    const auto number = [&all](std::int64_t head) { return all[static_cast<std::size_t>(head)]; };
    bool is_current = counts_.batch() == batch && counts_.kv_heads() == parts.front().kv_heads();
    for (std::int64_t head = 0; is_current && head < counts_.heads(); ++head)
      is_current = counts_[head] == number(head);
    counts_.hand_over(backend.space());
    if (!is_current) counts_ = Counts<Space>::of(backend, batch, parts.front().kv_heads(), number);
    return counts_.view();
  }

 private:
  Counts<Space> counts_;
};

/// Throws unless one call can attend to both paged caches.
template <class Cache>
void check_joinable(const Cache& member, const Cache& first) {
  const auto layout = [](const Cache& cache) {
    const SourceShape held = cache.held().extents;
    return Shape{held.kv_heads, held.dim, held.value_dim, cache.rows().placed().values.extent(3)};
  };
  check_shape("Batch", "a member's [kv_heads, dim, value dim, stored value dim]", layout(member),
              layout(first));
  const bool renumbers = member.needs().renumber;
  if (renumbers && member.facts().follows_length && member.size() != first.size()) {
    fail<ArgumentError>("Batch: the rotation follows the length within the cache, and members hold ",
                        first.size(), " and ", member.size(),
                        " tokens; expected as many, or Rope::at_length");
  }
  if (renumbers != first.needs().renumber || !member.facts().is_rotated_like(first.facts())) {
    fail<ArgumentError>(
        "Batch: two members encode positions differently; expected one rotation, and renumber in all "
        "or "
        "none");
  }
}

/// The tokens of several caches as those of one.
template <class Space>
class JoinedTokens {
 public:
  template <class B, class Cache>
  HeldTokens<Space> join(const B& backend, const std::vector<const Cache*>& caches) {
    HeldTokens<Space> all = caches.front()->held();
    all.extents.batch = 0;
    std::vector<Counts<Space>> counts;
    std::vector<Counts<Space>> ends;
    std::vector<View<const std::int32_t, Space>> positions;
    const std::int64_t first = caches.front()->first_position();
    bool has_gaps = false;
    for (const Cache* cache : caches) {
      const HeldTokens<Space> one = cache->held();
      all.extents.batch += one.extents.batch;
      all.extents.keys = larger(all.extents.keys, one.extents.keys);
      if (one.encoding.probed > all.encoding.probed) all.encoding = one.encoding;
      counts.push_back(cache->counts());
      ends.emplace_back(one.extents.batch, one.extents.kv_heads, cache->seen());
      positions.push_back(cache->positions());
      has_gaps = has_gaps || cache->was_evicted() || cache->first_position() != first;
    }
    all.counts = counts_.join(backend, counts);
    all.ends = ends_.join(backend, ends);
    all.positions.table = has_gaps ? positions_.join(backend, positions) : View<const std::int32_t, Space>();
    all.positions.first = static_cast<std::int32_t>(first);
    return all;
  }

 private:
  JoinedCounts<Space> counts_;
  JoinedCounts<Space> ends_;
  JoinedTable<Space> positions_;
};

}  // namespace attn::detail
