#pragma once

#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/needs.hpp"
#include "attn/cache/query_moments.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/error.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/select/token.hpp"

namespace attn {

namespace detail {

/// The evidence as the library makes it: first from the tokens' holder, and then by the spec.
template <class T, class Space>
struct EvidenceParts {
  using Rows = Tensor<T, Space>;

  Needs needs;
  Counts<Space> counts;
  CacheSource<T, Space> source = {};  ///< as stored; without rows if nothing reads them and they are coded
  std::int64_t end = 0;               ///< one past the last position, in the longest sequence
  bool has_gaps = false;
  double scale = 0;                         ///< 0 until it is known
  Tensor<std::int32_t> query_indices = {};  ///< the `q_index` that each kept query had
  QueryMoments<Space> moments = {};
  bool head_state_is_new = true;
  TokenTables<T, Space> tables = {};

  // What the views above may borrow.
  Tensor<std::int32_t, Space> positions = {};
  Counts<Space> ends = {};
  Rows copied_keys = {};
  Rows copied_values = {};
  Rows turned_keys = {};
  Rows rotated_queries = {};
  Tensor<Real<T>, Space> recent_mass = {};
  Tensor<Real<T>, Space> distant_mass = {};
  Tensor<float, Space> query_mean = {};
  Tensor<float, Space> query_covariance = {};

  // Copies, which a cache takes only once nothing can fail.
  Tensor<float, Space> state = {};
  Tensor<double, Space> head_state = {};
  View<double, Space> head_state_view = {};

  std::int64_t text_length() const { return end - tables.first_position; }
};

}  // namespace detail

namespace select {

/// All that a scorer may read of one layer's tokens. Its type depends on neither the spec nor the storage, so
/// a scorer compiles once. It borrows from the cache, and lasts until that changes.
template <class T, class MemorySpace = Host>
class Evidence {
 public:
  using Value = T;
  using Space = MemorySpace;

  explicit Evidence(detail::EvidenceParts<T, Space> parts) : parts_(std::move(parts)) {}
  Evidence(Evidence&&) noexcept = default;
  Evidence& operator=(Evidence&&) noexcept = default;
  Evidence(const Evidence&) = delete;
  Evidence& operator=(const Evidence&) = delete;
  ~Evidence() = default;

  const SourceShape& shape() const { return parts_.source.extents; }
  std::int32_t layer() const { return parts_.tables.layer; }

  /// Where the text starts, and how many tokens its longest sequence has had, evicted or not.
  std::int64_t first_position() const { return parts_.tables.first_position; }
  std::int64_t text_length() const { return parts_.text_length(); }

  /// The factor on q . k.
  double scale() const { return parts_.scale; }

  /// Needs `queries`: how many are kept, and how many query heads share a KV head.
  std::int64_t queries() const { return parts_.tables.unrotated_queries.extent(2); }
  std::int64_t group() const {
    check_asked(parts_.needs.queries > 0, "group", "queries");
    return parts_.tables.unrotated_queries.extent(1) / shape().kv_heads;
  }

  /// Needs `query_moments`: [batch, heads, dim], and the population's [batch, heads, dim, dim].
  View<const float, Space> query_mean() const {
    check_asked(parts_.needs.query_moments, "query_mean", "query_moments");
    return parts_.query_mean.view();
  }
  View<const float, Space> query_covariance() const {
    check_asked(parts_.needs.query_moments, "query_covariance", "query_moments");
    return parts_.query_covariance.view();
  }

  /// Needs `head_state`: [batch, kv_heads, that many], which a scorer's kernels may write. It starts as zeros
  /// and outlasts evictions.
  View<double, Space> head_state() const {
    check_asked(parts_.needs.head_state > 0, "head_state", "head_state");
    return parts_.head_state_view;
  }
  bool head_state_is_new() const { return parts_.head_state_is_new; }

  // The rest is for the library's own use.

  const detail::EvidenceParts<T, Space>& parts() const { return parts_; }
  detail::EvidenceParts<T, Space>& parts() { return parts_; }

  Shape token_shape() const { return {shape().batch, shape().kv_heads, shape().keys}; }

  Problem problem() const {
    const SourceShape& held = shape();
    return {held.batch, held.kv_heads, held.kv_heads, 0, held.keys, held.dim, held.value_dim, parts_.end};
  }

 private:
  static void check_asked(bool is_asked, const char* member, const char* need) {
    if (is_asked) return;
    detail::fail<ArgumentError>("evict: the scorer reads evidence.", member, "(); expected needs() to set .",
                                need);
  }

  detail::EvidenceParts<T, Space> parts_;
};

/// What an engine has recorded of tokens that it keeps itself. It need give only what the scorer needs.
template <class T, class Space = Host>
struct Observed {
  /// The latest tokens' unrotated queries, [batch, heads, any number, dim], as one call had them.
  View<const T, Space> queries = {};

  /// The sum of `key_mass` over the calls so far, [batch, kv_heads, keys].
  View<const Real<T>, Space> mass = {};
};

}  // namespace select
}  // namespace attn
