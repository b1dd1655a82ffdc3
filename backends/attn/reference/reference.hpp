#pragma once

// Eigen's device code compiles only under an experimental flag of nvcc's, and the reference needs none of it.
#if defined(__CUDACC__) && !defined(EIGEN_MAJOR_VERSION) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif
#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/core/call.hpp"
#include "attn/core/element.hpp"
#include "attn/core/math.hpp"
#include "attn/core/serial.hpp"
#include "attn/core/space.hpp"
#include "attn/core/view.hpp"

namespace attn {

namespace detail {

/// Eigen::MatrixXd, named through `T` so that programs that never use it do not compile its products.
template <class T>
using DoubleMatrix = Eigen::Matrix<std::common_type_t<Real<T>, double>, Eigen::Dynamic, Eigen::Dynamic>;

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

  /// Calls `visit(key index, logit)` for each key that the query sees.
  template <class Visit>
  void for_each_visible(Site site, const Visit& visit) const {
    Vector query(call_.problem.dim);
    for (std::int32_t c = 0; c < query.size(); ++c) {
      query[c] = convert<double>(call_.q(call_.local(site.batch), site.head, site.q_index, c));
    }
    rotate(query, call_.rotary_query(site));
    // For redux in place of dot, whose AVX-512 form in Eigen 3.4 makes GCC 12 warn in users' builds.
    const auto add = [](double a, double b) { return a + b; };
    for (site.k_index = 0; site.k_index < count_; ++site.k_index) {
      site.k_pos = call_.source.position(head_, site.k_index);
      if (!call_.mask(site)) continue;
      const double logit = call_.scale * query.cwiseProduct(keys_.col(site.k_index)).redux(add);
      // An overflow must show as NaN, not pass for a hidden key.
      visit(site.k_index,
            call_.modifiers(std::isinf(logit) ? std::nan("") : logit, site, call_.first_among(count_)));
    }
  }

 private:
  void rotate(Vector& x, RotarySite site) const {
    const Pairing pairing = call_.rotation.pairing();
    for (std::int32_t pair = 0; pair < pairing.dim / 2; ++pair) {
      const double angle = angle_of(call_.rotation, pair, site);
      const Eigen::Index first = pairing.interleaved ? 2 * pair : pair;
      const Eigen::Index second = first + (pairing.interleaved ? 1 : pairing.dim / 2);
      const double u = x[first] * attention_factor_of(call_.rotation);
      const double w = x[second] * attention_factor_of(call_.rotation);
      x[first] = u * std::cos(angle) - w * std::sin(angle);
      x[second] = u * std::sin(angle) + w * std::cos(angle);
    }
  }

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

}  // namespace detail

/// The definitions, written plainly on one thread. It computes in double whatever the element type, and
/// rounds only the result.
struct Reference : detail::Serial {
  /// y = x w^T.
  template <class T, detail::WeightFor<T> W>
  void matmul(View<const T> x, View<const W> w, View<T> y) const {
    using Matrix = detail::DoubleMatrix<T>;
    const auto widen = [](auto view) -> Matrix {
      return Matrix::NullaryExpr(view.extent(0), view.extent(1), [&](Eigen::Index row, Eigen::Index column) {
        return detail::convert<double>(view(row, column));
      });
    };
    const Matrix product = widen(x).lazyProduct(widen(w).transpose());
    for (Eigen::Index row = 0; row < product.rows(); ++row) {
      for (Eigen::Index column = 0; column < product.cols(); ++column) {
        y(row, column) = detail::convert<T>(product(row, column));
      }
    }
  }

  template <class C>
  std::int64_t workspace_bytes(const C& /*call*/) const {
    return 0;
  }

  template <class C, class Out, class R>
  void attend(const C& call, View<Out> out, View<R> lse, detail::Workspace<Host> /*workspace*/) const {
    using Vector = typename detail::ReferenceLogits<C>::Vector;
    detail::for_each_head(call, [&](Head head) {
      const std::int32_t batch = call.local(head.batch);
      const detail::ReferenceLogits<C> logits(call, head);
      detail::for_each_query(call, head, [&](Site query) {
        std::vector<std::pair<std::int32_t, double>> visible;
        double peak = std::numeric_limits<double>::lowest();
        bool sees_a_key = false;
        logits.for_each_visible(query, [&](std::int32_t index, double logit) {
          visible.emplace_back(index, logit);
          sees_a_key = sees_a_key || logit != -detail::kInfinity<double>;
          peak = std::fmax(peak, logit);
        });
        const bool has_sink = call.sinks.logits != nullptr && sees_a_key;
        if (has_sink) peak = std::fmax(peak, call.sinks.logits[query.head]);
        double total = has_sink ? std::exp(call.sinks.logits[query.head] - peak) : 0;
        Vector sum = Vector::Zero(call.problem.value_dim);
        for (const auto& [index, logit] : visible) {
          const double weight = std::exp(logit - peak);
          total += weight;
          for (std::int32_t c = 0; c < sum.size(); ++c) sum[c] += weight * call.source.value(head, index, c);
        }
        for (std::int32_t c = 0; c < sum.size(); ++c) {
          out(batch, query.head, query.q_index, c) = detail::convert<Out>(total == 0 ? 0 : sum[c] / total);
        }
        if (lse.given()) lse(batch, query.head, query.q_index) = static_cast<R>(peak + std::log(total));
      });
    });
  }

  template <class C, class R>
  void key_mass(const C& call, View<const R> lse, View<R> mass, detail::Workspace<Host> /*workspace*/) const {
    using Vector = typename detail::ReferenceLogits<C>::Vector;
    detail::for_each_head(call, [&](Head head) {
      const std::int32_t batch = call.local(head.batch);
      const detail::ReferenceLogits<C> logits(call, head);
      Vector sum = Vector::Zero(call.problem.keys);
      detail::for_each_query(call, head, [&](Site query) {
        const double shift = lse(batch, query.head, query.q_index);
        if (shift == -detail::kInfinity<double>) return;
        // The logit is rounded as its lse was, or a large one would exceed it.
        logits.for_each_visible(query, [&](std::int32_t index, double logit) {
          sum[index] += std::exp(static_cast<R>(logit) - shift);
        });
      });
      for (Eigen::Index index = 0; index < sum.size(); ++index) {
        mass(batch, head.kv_head, index) = static_cast<R>(sum[index] / call.group());
      }
    });
  }
};

}  // namespace attn
