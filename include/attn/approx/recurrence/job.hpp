#pragma once

#include <cstdint>

#include "attn/approx/form.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/site.hpp"
#include "attn/core/view.hpp"

// Retention, linear attention and Performer are one recurrence over a KV head's keys:
//
//     S_t = gate_t S_(t-1) + phi(k_t)^T [v_t, 1]        o = phi(q) S_(reach - 1)
//
// A query's reach is the number of keys up to the last one that it sees. A hidden key leaves S as it is, and
// a document's first key finds it empty, so without a causal mask a query simply reaches its document's end.

namespace attn::detail::recurrence {

enum class FeatureMap : std::uint8_t { Identity, Elu, Favor };

/// The reach of a query whose head has faulty tables in device memory. Its row is NaN.
inline constexpr std::int32_t kSpoiled = -1;

struct KeyMark {
  bool is_hidden;
  bool opens_document;
};

/// What a method asks for.
struct Recipe {
  FeatureMap map;
  approx::Form form;
  std::int64_t chunk;
  std::int64_t features;
  double query_factor = 1;  ///< multiplies a rotated query ahead of the feature map
  double key_factor = 1;
  std::uint64_t identity = 0;  ///< tells one projection from another
};

/// A call without its spec and its source, so that the arithmetic compiles once for all of those.
template <class R, class Space>
struct Job : Recipe {
  Problem problem;
  bool is_causal;
  bool has_documents;
  View<const R, Space> log_gates;  ///< [batch, kv_heads, keys], or absent
  const float* projection;         ///< [dim, features], for Performer
  const KeyMark* marks;            ///< [batch, kv_heads, keys]
  const std::int32_t* reach;       ///< [batch, heads, queries]; 0 if the query sees nothing

  // Each pair is null if there is no such state.
  const R* sums_before;
  const float* peaks_before;
  R* sums_after;
  float* peaks_after;

  ATTN_HD bool is_normalised() const { return map != FeatureMap::Identity; }
  ATTN_HD std::int64_t columns() const { return problem.value_dim + (is_normalised() ? 1 : 0); }
  ATTN_HD std::int64_t state_size() const { return features * columns(); }

  /// KV heads are numbered through the batch, and so are the rows of queries that read them.
  ATTN_HD std::int64_t heads() const { return problem.batch * problem.kv_heads; }
  ATTN_HD std::int64_t rows_per_head() const { return problem.heads / problem.kv_heads * problem.queries; }

  /// The peak of a state that holds no key. Only Performer's ever changes.
  ATTN_HD float no_peak() const { return map == FeatureMap::Favor ? kLowest<float> : 0.0F; }

  /// Gates are cut off where e^x is 0 in double, so that a closed one leaves sums of them finite.
  ATTN_HD double log_gate(std::int64_t head, std::int64_t key) const {
    constexpr double kClosed = -750;
    if (!log_gates.given() || marks[head * problem.keys + key].is_hidden) return 0;
    const double gate = *log_gates.at(head / problem.kv_heads, head % problem.kv_heads, key);
    if (gate > 0) return kNotANumber;
    return gate < kClosed ? kClosed : gate;
  }
};

}  // namespace attn::detail::recurrence
