#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"

namespace attn::detail {

/// A softmax row after a sink has joined its denominator.
template <class R>
struct Sunk {
  R kept;  ///< the keys' share of the weight, which multiplies the output
  R lse;
};

/// Each query head's sink logit, if the call has any.
struct SinkLogits {
  const double* logits = nullptr;

  /// A row that saw no key stays as it is.
  template <class R>
  ATTN_HD Sunk<R> join(std::int32_t head, R lse) const {
    if (logits == nullptr || lse == -kInfinity<R>) return {1, lse};
    const auto sink = static_cast<R>(logits[head]);
    const R lesser = std::exp(-std::fabs(lse - sink));
    return {(lse > sink ? 1 : lesser) / (1 + lesser), (lse > sink ? lse : sink) + std::log1p(lesser)};
  }
};

template <class B>
SinkLogits bind_sinks(const char* operation, const std::vector<double>& logits, const B& backend,
                      std::int64_t heads) {
  if (logits.empty()) return {};
  if (static_cast<std::int64_t>(logits.size()) != heads) {
    fail<ShapeError>(operation, ": score::Sinks has ", logits.size(), " logits and there are ", heads,
                     " query heads; expected one for each");
  }
  return SinkLogits{lend(backend, logits)};
}

}  // namespace attn::detail
