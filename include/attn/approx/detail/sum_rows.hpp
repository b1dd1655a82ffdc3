#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/source.hpp"

namespace attn::detail {

template <class R>
struct Term {
  std::int32_t index;
  R weight;
};

/// The keys of one KV head, or its values.
template <class Source, bool Keys>
struct RowsOf {
  using Value = typename Source::Value;

  const Source& source;
  Head head;

  /// Null if the row cannot be read in place.
  ATTN_HD ATTN_DETAIL_INLINE const Value* row(std::int32_t index) const {
    return row_of<Keys>(source, head, index);
  }

  ATTN_HD Real<Value> element(std::int32_t index, std::int32_t channel) const {
    return Keys ? source.key(head, index, channel) : source.value(head, index, channel);
  }
};

/// A fixed number of channels lets -O2 vectorise and keep the sums in registers.
inline constexpr std::int32_t kSummedChannels = 32;

template <class Rows, class Terms, class R>
ATTN_HD ATTN_DETAIL_INLINE void add_terms(const Rows& rows, const Terms& term_of, std::int64_t first,
                                          std::int64_t end, std::int32_t channel, std::int32_t channels,
                                          R* totals) {
  R in_place[kSummedChannels] = {};
  for (std::int64_t i = first; i < end; ++i) {
    const Term<R> term = term_of(static_cast<std::int32_t>(i));
    const auto* const row = rows.row(term.index);
    if (row == nullptr) {
      for (std::int32_t c = 0; c < channels; ++c)
        totals[c] += term.weight * rows.element(term.index, channel + c);
    } else if (channels < kSummedChannels) {
      for (std::int32_t c = 0; c < channels; ++c) totals[c] += term.weight * convert<R>(row[channel + c]);
    } else {
      const auto* const run = row + channel;
      ATTN_DETAIL_UNROLL_VECTORS
      for (std::int32_t c = 0; c < kSummedChannels; ++c) in_place[c] += term.weight * convert<R>(run[c]);
    }
  }
  for (std::int32_t c = 0; c < kSummedChannels; ++c) totals[c] += in_place[c];
}

/// Calls `emit(channel, sum)` with the weighted sum of the rows that `term_of(i)` names for i below `count`.
/// Short runs of terms are joined in double, so the error does not grow with their number.
template <class Rows, class Terms, class Emit>
ATTN_HD ATTN_DETAIL_INLINE void sum_rows(const Rows& rows, std::int64_t dim, std::int32_t count,
                                         const Terms& term_of, const Emit& emit) {
  using R = Real<typename Rows::Value>;
  constexpr std::int64_t kTerms = 32;
  for (std::int32_t channel = 0; channel < dim; channel += kSummedChannels) {
    const auto channels = static_cast<std::int32_t>(smaller(dim - channel, std::int64_t{kSummedChannels}));
    double sums[kSummedChannels] = {};
    for (std::int64_t first = 0; first < count; first += kTerms) {
      R run[kSummedChannels] = {};
      add_terms(rows, term_of, first, smaller<std::int64_t>(first + kTerms, count), channel, channels, run);
      for (std::int32_t c = 0; c < kSummedChannels; ++c) sums[c] += run[c];
    }
    for (std::int32_t c = 0; c < channels; ++c) emit(channel + c, sums[c]);
  }
}

}  // namespace attn::detail
