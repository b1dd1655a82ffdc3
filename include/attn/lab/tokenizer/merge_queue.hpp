#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

namespace attn::lab::detail {

/// The merges that a word awaits: the lowest rank first, and then the leftmost place.
///
/// In a long word, one heap would miss the cache at every step. So later ranks wait in plain lists, and each
/// list is read in order when its turn comes. The heap holds only what must go ahead of that list's rest.
class MergeQueue {
 public:
  using Candidate = std::pair<std::uint32_t, std::uint32_t>;  ///< rank, place

  explicit MergeQueue(std::size_t letters) : is_short_(letters < kLongWord) {}

  void push(std::uint32_t rank, std::uint32_t place) {
    if (is_short_ || (!places_.empty() && rank <= rank_)) {
      heap_.emplace(rank, place);
    } else {
      waiting_[rank].push_back(place);
    }
  }

  std::optional<Candidate> pop() {
    if (heap_.empty() && next_ == places_.size() && !start_next_rank()) return std::nullopt;
    if (next_ < places_.size() && (heap_.empty() || Candidate(rank_, places_[next_]) < heap_.top())) {
      return Candidate(rank_, places_[next_++]);
    }
    const Candidate first = heap_.top();
    heap_.pop();
    return first;
  }

 private:
  /// For shorter words the heap alone is faster.
  static constexpr std::size_t kLongWord = 256;

  bool start_next_rank() {
    if (waiting_.empty()) return false;
    auto list = waiting_.extract(waiting_.begin());
    rank_ = list.key();
    places_ = std::move(list.mapped());
    next_ = 0;
    if (!std::is_sorted(places_.begin(), places_.end())) std::sort(places_.begin(), places_.end());
    return true;
  }

  bool is_short_;
  std::uint32_t rank_ = 0;
  std::vector<std::uint32_t> places_;  // of `rank_`, from `next_` on
  std::size_t next_ = 0;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> heap_;
  std::map<std::uint32_t, std::vector<std::uint32_t>> waiting_;
};

}  // namespace attn::lab::detail
