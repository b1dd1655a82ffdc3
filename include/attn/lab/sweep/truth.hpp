#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/lab/contest.hpp"
#include "attn/lab/logits.hpp"
#include "attn/lab/softmax.hpp"
#include "attn/lab/sweep/resume_file.hpp"

namespace attn::lab::detail {

/// The exact model's logits for one sample, ready for comparison with many others.
class Truth {
 public:
  explicit Truth(Tensor<float> logits) : logits_(std::move(logits)) {
    for (std::int64_t row = 0; row < logits_.extent(0); ++row)
      softmaxes_.emplace_back(logit_row(logits_, row));
  }

  Truth(const Truth&) = delete;
  Truth& operator=(const Truth&) = delete;

  const Tensor<float>& logits() const { return logits_; }

  /// Gives the trial its "kl" and "top1" over all rows, and its "log_perplexity" of `next`: the tokens that
  /// follow the first rows.
  void compare(const Tensor<float>& logits, Ids next, Trial& trial) const {
    double kl = 0;
    double agreed = 0;
    double loss = 0;
    for (std::size_t row = 0; row < softmaxes_.size(); ++row) {
      const auto predicted = logit_row(logits, static_cast<std::int64_t>(row));
      const LogNormaliser normaliser(predicted);
      kl += softmaxes_[row].divergence(predicted, normaliser);
      agreed += normaliser.likeliest == softmaxes_[row].likeliest() ? 1 : 0;
      if (row < next.size())
        loss -= normaliser.log_probability(predicted[static_cast<std::size_t>(next[row])]);
    }
    const auto rows = static_cast<double>(softmaxes_.size());
    trial.numbers.insert({{"kl", kl / rows},
                          {"top1", agreed / rows},
                          {"log_perplexity", loss / static_cast<double>(next.size())}});
  }

 private:
  Tensor<float> logits_;
  std::vector<Softmax> softmaxes_;
};

}  // namespace attn::lab::detail
