#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "attn/core/gradient_job.hpp"
#include "attn/core/slopes.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/reference/logits.hpp"

namespace attn::detail {

/// The gradients, from their formulas. It reads neither `out` nor `lse`, which have been rounded.
template <class C>
class ReferenceBackward {
  using T = typename C::Value;
  using Logits = ReferenceLogits<C>;
  using Matrix = typename Logits::Matrix;
  using Vector = typename Logits::Vector;

 public:
  ReferenceBackward(const C& call, const GradientJob<T, Host>& job)
      : call_(call),
        job_(job),
        bias_(job.grad_bias.shape()),
        by_distance_(job.grad_by_distance.shape()),
        sinks_(job.grad_sinks.shape()) {}

  void run() {
    for_each_head(call_, [&](Head head) {
      const Logits logits(call_, head);
      Matrix grad_keys = Matrix::Zero(call_.problem.dim, call_.problem.keys);
      Matrix grad_values = Matrix::Zero(call_.problem.value_dim, call_.problem.keys);
      for_each_query(call_, head, [&](Site query) { add_query(logits, query, grad_keys, grad_values); });
      for (std::int32_t index = 0; index < call_.problem.keys; ++index) {
        Vector key = grad_keys.col(index);
        if (index < call_.source.count(head)) logits.rotate(key, call_.rotary_key(head, index), -1);
        write(key, job_.grad_k, head.batch, head.kv_head, index);
        write(grad_values.col(index), job_.grad_v, head.batch, head.kv_head, index);
      }
    });
    copy(Serial{}, read_only(bias_), job_.grad_bias);
    copy(Serial{}, read_only(by_distance_), job_.grad_by_distance);
    copy(Serial{}, read_only(sinks_), job_.grad_sinks);
  }

 private:
  void add_query(const Logits& logits, Site query, Matrix& grad_keys, Matrix& grad_values) {
    const ReferenceRow row = logits.softmax(query);
    Vector grad_out(call_.problem.value_dim);
    for (std::int32_t c = 0; c < grad_out.size(); ++c) {
      grad_out[c] = convert<double>(job_.grad_out(query.batch, query.head, query.q_index, c));
    }
    const auto weight_gradient = [&](const ReferenceKey& key) {
      double sum = 0;
      for (std::int32_t c = 0; c < grad_out.size(); ++c)
        sum += grad_out[c] * call_.source.value({query.batch, query.kv_head}, key.site.k_index, c);
      return key.dropout * sum;
    };
    double delta = job_.grad_lse.given() ? -job_.grad_lse(query.batch, query.head, query.q_index) : 0;
    for (const ReferenceKey& key : row.keys) delta += key.weight * weight_gradient(key);

    const Vector rotated = logits.query(query);
    Vector grad_query = Vector::Zero(call_.problem.dim);
    for (const ReferenceKey& key : row.keys) {
      if (key.logit == -kInfinity<double>) continue;
      const double grad_logit = key.weight * (weight_gradient(key) - delta);
      const Slopes<double> slopes = slopes_of(call_.modifiers, key.scaled_product, key.site);
      const double grad_product = grad_logit * slopes.by_product * call_.scale;
      grad_query += grad_product * logits.key(key.site.k_index);
      grad_keys.col(key.site.k_index) += grad_product * rotated;
      grad_values.col(key.site.k_index) += key.weight * key.dropout * grad_out;
      add_to_tables(key.site, grad_logit, slopes);
    }
    if (sinks_.given() && row.lse != -kInfinity<double>) sinks_(query.head) -= row.sink_weight * delta;
    logits.rotate(grad_query, call_.rotary_query(query), -1);
    write(grad_query, job_.grad_q, query.batch, query.head, query.q_index);
  }

  void add_to_tables(Site site, double grad_logit, const Slopes<double>& slopes) {
    if (bias_.given()) {
      const auto along = [&](int axis, std::int32_t index) { return bias_.extent(axis) == 1 ? 0 : index; };
      bias_(along(0, site.batch), along(1, site.head), along(2, site.q_index), along(3, site.k_index)) +=
          grad_logit * slopes.by_bias;
    }
    if constexpr (kAdders<Learned::T5, decltype(call_.modifiers)> != 0) {
      if (!by_distance_.given()) return;
      by_distance_(site.head, adder_of<Learned::T5>(call_.modifiers).entry(site)) +=
          grad_logit * slopes.by_t5;
    }
  }

  static void write(const Vector& row, View<T> to, std::int32_t batch, std::int32_t head,
                    std::int32_t index) {
    for (std::int32_t c = 0; c < row.size(); ++c) to(batch, head, index, c) = convert<T>(row[c]);
  }

  const C& call_;
  const GradientJob<T, Host>& job_;
  Tensor<double> bias_;
  Tensor<double> by_distance_;
  Tensor<double> sinks_;
};

}  // namespace attn::detail
