#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "attn/approx/recurrence/sweep_chunk.hpp"
#include "attn/approx/recurrence/sweep_plan.hpp"
#include "attn/approx/recurrence/sweep_queries.hpp"
#include "attn/approx/recurrence/sweep_summary.hpp"

namespace attn::detail::recurrence {

/// Some of a head's rows of queries, by rising reach.
struct RowRun {
  const std::int64_t* first = nullptr;
  const std::int64_t* end = nullptr;

  bool empty() const { return first == end; }
};

/// One thread's way through a head's keys, from the start of a span.
template <class Kit>
class Walk {
 public:
  Walk(const Plan<Kit>& plan, std::int64_t head)
      : plan_(plan),
        head_(head),
        count_(plan.tokens.count(head_at(plan.problem, head))),
        reach_(plan.reach + head * plan.rows_per_head()),
        chunk_(plan, head),
        queries_(plan, head) {}

  /// `before` is the state there; without it, `state()` sums up the keys from there alone.
  void start(std::int64_t span, const Summary<Kit>* before = nullptr) {
    key_ = std::min(span * plan_.span, count_);
    earlier_.clear();
    own_.clear();
    if (before != nullptr) earlier_ = *before;
    if (span == 0) own_.take_over(plan_, head_);
  }

  /// Answers the rows, and goes on to key `until` at least.
  void run(RowRun rows, std::int64_t until) {
    for (; !rows.empty() && reach_[*rows.first] == 0; ++rows.first) queries_.answer_with_zeros(*rows.first);
    const KeyMark* const marks = plan_.marks + head_ * plan_.problem.keys;
    if (plan_.reads_ends) answer(rows, key_);
    while (!rows.empty() || key_ < std::min(until, count_)) {
      if (key_ % plan_.span == 0 && key_ > 0 && own_.has_sums) {
        own_.follow(plan_, earlier_);
        std::swap(earlier_, own_);
        own_.clear();
      }
      if (marks[key_].opens_document) own_.clear(true);
      const std::int64_t limit = std::min(key_ - key_ % plan_.chunk + plan_.chunk, count_);
      std::int64_t end = plan_.has_documents ? key_ + 1 : limit;
      while (end < limit && !marks[end].opens_document) ++end;

      chunk_.load(key_, end - key_);
      if (!plan_.reads_ends) answer(rows, end);
      if (!plan_.reads_ends && rows.empty() && until < end) return;
      chunk_.add_to(own_);
      key_ = end;
      if (plan_.reads_ends) answer(rows, end);
    }
  }

  const Summary<Kit>& state() {
    if (!earlier_.has_sums || own_.drops_earlier) return own_;
    if (!own_.has_sums) return earlier_;
    joined_.join(plan_, earlier_, own_);
    return joined_;
  }

 private:
  /// Takes the rows that reach no further than `end` off the run.
  void answer(RowRun& rows, std::int64_t end) {
    const std::int64_t* last = rows.first;
    while (last < rows.end && reach_[*last] <= end) ++last;
    if (last == rows.first) return;
    const Summary<Kit>& now = state();
    while (rows.first < last) {
      const std::int64_t count = std::min<std::int64_t>(kTileTokens, last - rows.first);
      queries_.answer(rows.first, count, now, chunk_);
      rows.first += count;
    }
  }

  const Plan<Kit>& plan_;
  std::int64_t head_;
  std::int64_t count_;
  const std::int32_t* reach_;
  std::int64_t key_ = 0;
  Chunk<Kit> chunk_;
  QueryTile<Kit> queries_;
  Summary<Kit> earlier_;  ///< the state before this span
  Summary<Kit> own_;      ///< this span so far; the first one starts from the last call's state
  Summary<Kit> joined_;
};

}  // namespace attn::detail::recurrence
