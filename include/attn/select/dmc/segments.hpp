#pragma once

#include <cstdint>
#include <utility>

#include "attn/cache/storage.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/transfer.hpp"
#include "attn/select/dmc/decisions.hpp"

namespace attn::detail {

/// Each token's state, from the one before it and the token's share of the weight so far.
template <class T, class Space>
struct RunningMean {
  View<const T, Space> x;
  View<const Real<T>, Space> shares;
  View<Real<T>, Space> latest;  ///< [batch, kv_heads, 1, width]
  View<T, Space> states;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, x.extent(1), 1);
    Real<T>* const mean = latest.at(at.batch, at.head);
    for (std::int64_t token = 0; token < x.extent(2); ++token) {
      const Real<T> share = *shares.at(at.batch, at.head, token);
      const T* const in = x.at(at.batch, at.head, token);
      T* const out = states.at(at.batch, at.head, token);
      for (std::int64_t c = lane.first; c < x.extent(3); c += lane.step) {
        const auto own = convert<Real<T>>(in[c * x.stride(3)]);
        mean[c] = share == 1 ? own : mean[c] + share * (own - mean[c]);
        out[c] = convert<T>(mean[c]);
      }
    }
  }
};

/// Each of the last tokens' state, from the `window` tokens that end with it.
template <class T, class Space>
struct WindowMean {
  View<const Real<T>, Space> x;
  View<const Real<T>, Space> choices;  ///< [batch, kv_heads, tokens, 2]: alpha and omega
  std::int64_t window;
  View<T, Space> states;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, states.extent(1), states.extent(2));
    const std::int64_t last = x.extent(2) - states.extent(2) + at.token;
    for (std::int64_t c = lane.first; c < x.extent(3); c += lane.step) {
      Real<T> mean = 0;
      Real<T> total = 0;
      Real<T> carried = 1;
      for (std::int64_t token = last; token >= 0 && last - token < window && carried > 0; --token) {
        const Real<T>* const choice = choices.at(at.batch, at.head, token);
        total += carried * choice[1];
        mean += carried * choice[1] / total * (*x.at(at.batch, at.head, token, c) - mean);
        carried *= choice[0];
      }
      *states.at(at.batch, at.head, at.token, c) = convert<T>(mean);
    }
  }
};

/// Each head's last entry, which the next token may join. It is kept unrotated and unrounded, so that neither
/// the storage nor the cut into chunks changes it. Copies share the tables, which every change replaces
/// whole.
template <class T, class Space>
class OpenSegments {
 public:
  /// The entry as it stands after each token.
  struct States {
    Tensor<T, Space> keys;
    Tensor<T, Space> values = {};
  };

  OpenSegments() = default;
  explicit OpenSegments(std::int64_t window) : window_(window) {}

  std::int64_t bytes() const { return keys_.bytes() + values_.bytes() + choices_.bytes() + totals_.bytes(); }

  /// `v` is absent if the values lie in the keys.
  template <class B>
  States advance(const B& backend, View<const T, Space> k, View<const T, Space> v,
                 const select::DmcDecisions& decisions) {
    for (const auto* const rows : {&keys_, &values_, &choices_}) rows->hand_over(backend.space());
    const auto table = window_ > 0 ? choices(backend, decisions) : shares(backend, decisions);
    States states{merge(backend, k, table.view(), keys_)};
    if (v.given()) states.values = merge(backend, v, table.view(), values_);
    if (window_ > 0) choices_ = within_window(backend, table.view());
    return states;
  }

 private:
  using R = Real<T>;

  /// omega / z for each token, where z = alpha z + omega.
  template <class B>
  Tensor<R, Space> shares(const B& backend, const select::DmcDecisions& decisions) {
    const Shape& shape = decisions.merge.shape();
    Tensor<double> totals = totals_.given() ? to_host(totals_.view()) : Tensor<double>({shape[0], shape[1]});
    Tensor<R> table(shape);
    for (std::int64_t i = 0; i < table.size(); ++i) {
      double& total = totals.data()[i / shape[2]];
      total = decisions.merge.data()[i] * total + decisions.weight.data()[i];
      table.data()[i] = static_cast<R>(decisions.weight.data()[i] / total);
    }
    totals_ = std::move(totals);
    return upload(backend, read_only(table));
  }

  template <class B>
  Tensor<R, Space> choices(const B& backend, const select::DmcDecisions& decisions) const {
    const Shape& shape = decisions.merge.shape();
    Tensor<R> table({shape[0], shape[1], shape[2], 2});
    for (std::int64_t i = 0; i < decisions.merge.size(); ++i) {
      table.data()[2 * i] = decisions.merge.data()[i];
      table.data()[2 * i + 1] = decisions.weight.data()[i];
    }
    const auto fresh = upload(backend, read_only(table));
    return followed_by(backend, choices_, fresh.view());
  }

  template <class B>
  Tensor<T, Space> merge(const B& backend, View<const T, Space> x, View<const R, Space> table,
                         Column<R, Space>& carried) const {
    auto states = unfilled<T>(backend, x.shape());
    const std::int64_t heads = x.extent(0) * x.extent(1);
    if (window_ > 0) {
      const auto all = followed_by(backend, carried, x);
      for_each_row(backend, heads * x.extent(2), smaller(window_, all.extent(2)) * x.extent(3),
                   WindowMean<T, Space>{all.view(), table, window_, states.view()});
      carried = within_window(backend, all.view());
    } else {
      carried = carried.extended(backend, 1, {x.extent(0), x.extent(1), 1, x.extent(3)});
      for_each_row(backend, heads, x.extent(2) * x.extent(3),
                   RunningMean<T, Space>{x, table, carried.view(), states.view()});
    }
    return states;
  }

  template <class B, class E>
  static Tensor<R, Space> followed_by(const B& backend, const Column<R, Space>& older,
                                      View<const E, Space> x) {
    const std::int64_t before = older.view().extent(2);
    auto all = unfilled<R>(backend, {x.extent(0), x.extent(1), before + x.extent(2), x.extent(3)});
    if (before > 0) copy(backend, older.first(before), all.view().slice(2, 0, before));
    copy(backend, x, all.view().slice(2, before, x.extent(2)));
    return all;
  }

  /// The tokens that the next one's window holds.
  template <class B>
  Tensor<R, Space> within_window(const B& backend, View<const R, Space> all) const {
    const std::int64_t count = smaller(window_ - 1, all.extent(2));
    return cast<R>(backend, all.slice(2, all.extent(2) - count, count));
  }

  std::int64_t window_ = 0;
  Column<R, Space> keys_;  ///< the mean so far; with a window, the latest tokens themselves
  Column<R, Space> values_;
  Column<R, Space> choices_;     ///< with a window, those tokens' alpha and omega
  Column<double, Host> totals_;  ///< without one, each head's z
};

}  // namespace attn::detail
