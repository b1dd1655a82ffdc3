#pragma once

#include <cstdint>

#include "attn/analysis/detail/run.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/source.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail::analysis {

/// What measures need of a source, in plain tables, so that they compile once for all sources.
template <class Space>
struct KeyTables {
  Tensor<std::int32_t, Space> counts;     ///< [batch, kv_heads]; -1 for a head whose tables are faulty
  Tensor<std::int32_t, Space> positions;  ///< [batch, kv_heads, padded keys]
};

template <class Source>
struct ListKey {
  Source source;
  View<std::int32_t, typename Source::Space> counts;
  View<std::int32_t, typename Source::Space> positions;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Head head{static_cast<std::int32_t>(row / counts.extent(1)),
                    static_cast<std::int32_t>(row % counts.extent(1))};
    const std::int32_t held = source.count(head);
    if (lane.first == 0) counts.data()[row] = miscounted(source, head) ? -1 : held;
    std::int32_t* const to = positions.at(head.batch, head.kv_head);
    for (std::int64_t i = lane.first; i < positions.extent(2); i += lane.step)
      to[i] = i < held ? source.position(head, static_cast<std::int32_t>(i)) : 0;
  }
};

template <class B, class Source, class Space = typename B::Space>
KeyTables<Space> key_tables(const B& backend, const Source& source, const Problem& p) {
  KeyTables<Space> tables{unfilled<std::int32_t>(backend, {p.batch, p.kv_heads}),
                          unfilled<std::int32_t>(backend, {p.batch, p.kv_heads, padded_keys<Space>(p.keys)})};
  for_each_row(backend, p.batch * p.kv_heads, p.keys,
               ListKey<Source>{source, tables.counts, tables.positions});
  return tables;
}

}  // namespace attn::detail::analysis
