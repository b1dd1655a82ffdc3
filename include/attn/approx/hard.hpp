#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "attn/approx/attend.hpp"
#include "attn/core/math.hpp"
#include "attn/core/random.hpp"
#include "attn/ops/fold_logits.hpp"

namespace attn {

namespace detail {

/// A fold that chooses one key for each query, and copies its value.
template <class Source, class T = typename Source::Value, class R = Real<T>>
struct ChooseKey {
  Source source;
  SinkLogits sinks;
  View<const R, typename Source::Space> lse;  ///< absent to choose the largest logit
  std::uint64_t stream;
  View<T, typename Source::Space> out;

  struct Choice {
    double mark;  ///< the largest logit so far, or how much of the draw the weights have yet to pass
    std::int32_t key;
    bool is_spoiled;
  };

  static std::int64_t state_bytes() { return sizeof(Choice); }
  ATTN_HD static Choice& choice_in(std::byte* state) { return *reinterpret_cast<Choice*>(state); }

  ATTN_HD void start(std::byte* state, Site query) const {
    const double draw = uniform(stream, query.batch, query.head, query.q_pos);
    choice_in(state) =
        lse.given() ? Choice{draw, -1, std::isnan(lse_of(query))} : Choice{-kInfinity<double>, -1, false};
  }

  ATTN_HD void take(std::byte* state, Site query, std::int32_t first_key, const R* logits,
                    std::int32_t count) const {
    Choice choice = choice_in(state);
    if (lse.given()) {
      for (std::int32_t i = 0; i < count && choice.mark >= 0; ++i) {
        const R weight = math::exp(logits[i] - lse_of(query));
        if (weight > 0) choice = {choice.mark - weight, first_key + i, choice.is_spoiled};
      }
    } else {
      for (std::int32_t i = 0; i < count; ++i) {
        choice.is_spoiled |= std::isnan(logits[i]);
        if (logits[i] > choice.mark) choice = {logits[i], first_key + i, choice.is_spoiled};
      }
    }
    choice_in(state) = choice;
  }

  ATTN_HD void finish(std::byte* state, Site query) const {
    const Choice choice = choice_in(state);
    // Without a sink, a draw beyond all the weights is their rounding, and stays with the last key.
    const bool is_sunk =
        sinks.logits != nullptr && (lse.given() ? choice.mark >= 0 : sinks.logits[query.head] > choice.mark);
    for (std::int32_t c = 0; c < out.extent(3); ++c) {
      const R value =
          choice.key < 0 || is_sunk ? 0 : source.value({query.batch, query.kv_head}, choice.key, c);
      *out.at(query.batch, query.head, query.q_index, c) =
          convert<T>(choice.is_spoiled ? R{kNotANumber} : value);
    }
  }

  ATTN_HD R lse_of(Site query) const { return *lse.at(query.batch, query.head, query.q_index); }
};

}  // namespace detail

namespace approx {

/// Gives each query the value of one key: that of the largest logit, with ties to the earlier key. A sink
/// counts as a last key whose value is 0.
struct Hard {
  /// For training: draws the key by its weight instead. It is the first at which the weights' running sum
  /// exceeds a number in [0, 1) that depends on this stream, the sequence, the head and the query's position
  /// alone.
  std::optional<std::uint64_t> sample_stream = {};

  /// For the library's own use.
  template <class B, class S, class C, class T, class Space>
  void run(const B& backend, const S& /*spec*/, const C& call, View<T, Space> out) const {
    Tensor<Real<T>, Space> lse;
    if (sample_stream) {
      lse = detail::unfilled<Real<T>>(backend, detail::lse_shape(call.q.shape()));
      backend.attend(call, out, lse.view(), {});
    }
    detail::fold_logits(
        backend, call,
        detail::ChooseKey<typename C::Source>{call.source, call.sinks, lse, sample_stream.value_or(0), out});
  }
};

}  // namespace approx
}  // namespace attn
