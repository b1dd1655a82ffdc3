#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "attn/core/call.hpp"
#include "attn/core/dropout.hpp"
#include "attn/core/element.hpp"
#include "attn/core/math.hpp"
#include "attn/reference/eigen.hpp"

namespace attn::detail {

/// Eigen::MatrixXd, named through `T` so that programs that never use it do not compile its products.
template <class T>
using DoubleMatrix = Eigen::Matrix<std::common_type_t<Real<T>, double>, Eigen::Dynamic, Eigen::Dynamic>;

/// Not Eigen's, which is slow in a build without optimisation, and whose AVX-512 form makes GCC 12 warn.
inline double dot_product(const double* a, const double* b, std::int64_t count) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

/// One key as one query sees it.
struct ReferenceKey {
  Site site;
  double scaled_product;
  double logit;
  double weight = 0;
  double dropout = 1;  ///< the factor on the weight
};

/// One query's softmax. The default is that of a query that sees no key.
struct ReferenceRow {
  std::vector<ReferenceKey> keys = {};
  double sink_weight = 0;
  double lse = -kInfinity<double>;
};

/// The logits of one KV head, a query at a time, straight from their definition. It shares no arithmetic with
/// the fast backends and ignores `classify`, so that tests against it catch a wrong one.
template <class C>
class ReferenceLogits {
 public:
  using Matrix = DoubleMatrix<typename C::Value>;
  using Vector = Eigen::Matrix<typename Matrix::Scalar, Eigen::Dynamic, 1>;

  ReferenceLogits(const C& call, Head head)
      : call_(call), head_(head), count_(call.source.count(head)), keys_(call.problem.dim, count_) {
    for (std::int32_t index = 0; index < count_; ++index) {
      Vector key(call.problem.dim);
      for (std::int32_t c = 0; c < key.size(); ++c) key[c] = call.source.key(head, index, c);
      if (call.rotate_keys) rotate(key, call.rotary_key(head, index));
      keys_.col(index) = key;
    }
  }

  /// The query and the keys as the products see them.
  Vector query(Site site) const {
    Vector row(call_.problem.dim);
    for (std::int32_t c = 0; c < row.size(); ++c) {
      row[c] = convert<double>(call_.q(call_.local(site.batch), site.head, site.q_index, c));
    }
    rotate(row, call_.rotary_query(site));
    return row;
  }
  auto key(std::int32_t index) const { return keys_.col(index); }

  /// The keys that the mask lets a query see, as yet without weights.
  std::vector<ReferenceKey> visible(Site site) const {
    const Vector row = query(site);
    std::vector<ReferenceKey> seen;
    for (site.k_index = 0; site.k_index < count_; ++site.k_index) {
      site.k_pos = call_.source.position(head_, site.k_index);
      if (!call_.mask(site)) continue;
      double scaled = call_.scale * dot_product(row.data(), key(site.k_index).data(), row.size());
      if (std::isinf(scaled)) scaled = std::nan("");  // an overflow must not pass for a hidden key
      seen.push_back({site, scaled, call_.modifiers(scaled, site, call_.first_among(count_))});
    }
    return seen;
  }

  ReferenceRow softmax(Site query) const {
    ReferenceRow row{visible(query)};
    const double sink = call_.sinks.logits != nullptr ? call_.sinks.logits[query.head] : -kInfinity<double>;
    double peak = std::fmax(sink, std::numeric_limits<double>::lowest());
    bool sees_a_key = false;
    for (const ReferenceKey& key : row.keys) {
      sees_a_key = sees_a_key || key.logit != -kInfinity<double>;
      peak = std::fmax(peak, key.logit);
    }
    if (!sees_a_key) return {};
    double total = std::exp(sink - peak);
    for (ReferenceKey& key : row.keys) total += key.weight = std::exp(key.logit - peak);
    for (ReferenceKey& key : row.keys) {
      key.weight /= total;
      if constexpr (kDrops<C>) {
        key.dropout = call_.dropout.keeps(call_.dropout.row(query), key.site.k_pos) ? call_.dropout.gain : 0;
      }
    }
    row.sink_weight = std::exp(sink - peak) / total;
    row.lse = peak + std::log(total);
    return row;
  }

  /// A `direction` of -1 takes a gradient back.
  void rotate(Vector& x, RotarySite site, int direction = 1) const {
    const Pairing pairing = call_.rotation.pairing();
    for (std::int32_t pair = 0; pair < pairing.dim / 2; ++pair) {
      const double angle = direction * angle_of(call_.rotation, pair, site);
      const Eigen::Index first = pairing.interleaved ? 2 * pair : pair;
      const Eigen::Index second = first + (pairing.interleaved ? 1 : pairing.dim / 2);
      const double u = x[first] * attention_factor_of(call_.rotation);
      const double w = x[second] * attention_factor_of(call_.rotation);
      x[first] = u * std::cos(angle) - w * std::sin(angle);
      x[second] = u * std::sin(angle) + w * std::cos(angle);
    }
  }

 private:
  const C& call_;
  Head head_;
  std::int32_t count_;
  Matrix keys_;  ///< one key a column
};

template <class C, class Visit>
void for_each_head(const C& call, const Visit& visit) {
  for (std::int32_t batch = call.first_sequence; call.local(batch) < call.problem.batch; ++batch) {
    for (std::int32_t kv_head = 0; kv_head < call.problem.kv_heads; ++kv_head) visit(Head{batch, kv_head});
  }
}

/// Visits every query of every query head that reads this KV head.
template <class C, class Visit>
void for_each_query(const C& call, Head head, const Visit& visit) {
  for (std::int32_t member = 0; member < call.group(); ++member) {
    for (std::int32_t index = 0; index < call.problem.queries; ++index) {
      visit(call.query_site(head.batch, head.kv_head * call.group() + member, index));
    }
  }
}

}  // namespace attn::detail
