#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "attn/lab/agreement.hpp"
#include "attn/lab/comparison.hpp"
#include "attn/lab/decoder.hpp"
#include "attn/lab/inference.hpp"
#include "attn/lab/position_bins.hpp"

namespace attn::lab {

struct CompareOptions {
  std::int64_t bins = 16;  ///< the most rows that `by_position` may have
  Progress progress = {};
};

namespace detail {

/// One model's way through a text: its cache, its losses so far, and the time that it has taken.
template <class B>
class Reading {
 public:
  Reading(const Decoder<B>& model, std::span<const std::int32_t> ids)
      : model_(model), ids_(ids), cache_(model.cache()) {
    check_scored_text("compare", model, ids);
    // A first call starts threads and loads kernels, which neither model should pay for.
    auto scratch = model.cache();
    model(ids.first(2), scratch);
  }

  Tensor<float> next(std::span<const std::int32_t> chunk) {
    const auto start = std::chrono::steady_clock::now();
    Tensor<float> logits = model_(chunk, cache_, {}, std::ssize(ids_));
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    append_losses(logits, ids_, host_threads(model_.backend()), losses_);
    return logits;
  }

  double perplexity(PositionBin bin) const { return lab::perplexity(bin.of(losses_)); }
  double seconds() const { return seconds_; }

 private:
  const Decoder<B>& model_;
  std::span<const std::int32_t> ids_;
  typename Decoder<B>::Cache cache_;
  std::vector<double> losses_;
  double seconds_ = 0;
};

}  // namespace detail

/// What a change costs a model on one text. The two read it side by side, a chunk at a time, so only one
/// chunk's logits are held, and a busy machine slows both alike. They may run on different backends.
template <class A, class B>
Comparison compare(const Decoder<A>& unchanged, const Decoder<B>& changed, std::span<const std::int32_t> ids,
                   const CompareOptions& options = {}) {
  if (changed.config().vocab_size != unchanged.config().vocab_size) {
    detail::fail<ArgumentError>("compare: the changed model has a vocabulary of ",
                                changed.config().vocab_size, " tokens; expected the unchanged one's ",
                                unchanged.config().vocab_size);
  }
  detail::Reading<A> before(unchanged, ids);
  detail::Reading<B> after(changed, ids);
  const std::vector<detail::PositionBin> bins =
      detail::position_bins("compare", std::ssize(ids), options.bins);
  std::vector<detail::Agreement> agreements;
  detail::for_each_chunk(
      ids, options.progress, [&](std::span<const std::int32_t> chunk, std::size_t /*first*/) {
        const Tensor<float> expected = before.next(chunk);
        const auto rows =
            detail::compare_logits(expected, after.next(chunk), detail::host_threads(unchanged.backend()));
        agreements.insert(agreements.end(), rows.begin(), rows.end());
      });

  const auto measure = [&](detail::PositionBin bin) {
    const detail::Agreement mean = detail::mean_agreement(bin.of(agreements));
    return Difference{bin.first, bin.last, mean.kl, mean.top1, before.perplexity(bin), after.perplexity(bin)};
  };
  Comparison result{measure({0, bins.back().last}), before.seconds(), after.seconds(), {}};
  for (const detail::PositionBin bin : bins) result.by_position.push_back(measure(bin));
  return result;
}

}  // namespace attn::lab
