#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "attn/lab/agreement.hpp"
#include "attn/lab/comparison.hpp"
#include "attn/lab/decoder.hpp"
#include "attn/lab/inference.hpp"
#include "attn/lab/position_bins.hpp"
#include "attn/lab/stopwatch.hpp"

namespace attn::lab {

struct CompareOptions {
  std::int64_t bins = 16;  ///< the most rows that `by_position` may have
  Progress progress = {};
};

namespace detail {

/// A first call starts threads and loads kernels, which neither model should pay for. It takes the
/// checkpoint's own specs, as a replaced one may hold a table of the whole text's size.
template <class B>
void warm_up(Decoder<B> model, std::span<const std::int32_t> ids) {
  model.replace_all([](const ModelSpec& spec) { return spec; });
  auto scratch = model.cache();
  model(ids.first(2), scratch);
}

/// One model's way through a text: its losses so far, and the time that it has taken.
template <class B>
class TimedPass {
 public:
  TimedPass(const Decoder<B>& model, std::span<const std::int32_t> ids, const Progress& progress)
      : model_(model), ids_(ids), pass_(model, ids, progress) {
    seconds_ += watch_.lap();
  }

  Tensor<float> next(std::int64_t first, std::int64_t count) {
    watch_.lap();
    Tensor<float> logits = pass_.logits(first, count);
    seconds_ += watch_.lap();
    append_losses(logits, ids_, host_threads(model_.backend()), losses_);
    return logits;
  }

  double perplexity(PositionBin bin) const { return lab::perplexity(bin.of(losses_)); }
  double seconds() const { return seconds_; }

 private:
  const Decoder<B>& model_;
  std::span<const std::int32_t> ids_;
  Stopwatch watch_;  ///< before `pass_`, whose making it times
  TextPass<B> pass_;
  std::vector<double> losses_;
  double seconds_ = 0;
};

}  // namespace detail

/// What a change costs a model on one text. Each reads it in one pass, and only one chunk of logits is held
/// at a time. They may run on different backends.
template <class A, class B>
Comparison compare(const Decoder<A>& unchanged, const Decoder<B>& changed, std::span<const std::int32_t> ids,
                   const CompareOptions& options = {}) {
  if (changed.config().vocab_size != unchanged.config().vocab_size) {
    detail::fail<ArgumentError>("compare: the changed model has a vocabulary of ",
                                changed.config().vocab_size, " tokens; expected the unchanged one's ",
                                unchanged.config().vocab_size);
  }
  detail::check_scored_text("compare", unchanged, ids);
  detail::check_scored_text("compare", changed, ids);
  const std::vector<detail::PositionBin> bins =
      detail::position_bins("compare", std::ssize(ids), options.bins);
  detail::warm_up(unchanged, ids);
  detail::warm_up(changed, ids);
  detail::TimedPass<A> before(unchanged, ids, detail::as_stage(options.progress, 0, 3));
  detail::TimedPass<B> after(changed, ids, detail::as_stage(options.progress, 1, 3));
  std::vector<detail::Agreement> agreements;
  detail::for_each_chunk(std::ssize(ids), [&](std::int64_t first, std::int64_t count) {
    const Tensor<float> expected = before.next(first, count);
    const auto rows =
        detail::compare_logits(expected, after.next(first, count), detail::host_threads(unchanged.backend()));
    agreements.insert(agreements.end(), rows.begin(), rows.end());
    detail::as_stage(options.progress, 2, 3)({}, first + count, std::ssize(ids));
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
