#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/cache/paged.hpp"

namespace attn {

/// Finds the longest start of a prompt that was read before, and shares its pages. It holds forks of the
/// caches that it is given, so their full pages stay in use until it forgets them.
///
/// Pitfall: a token's keys depend on all the text before it and on the model, so texts are compared whole and
/// only within the same `settings`. Put there all that can differ: the weights, an adapter, the policies. The
/// mask must hide later tokens.
template <class Cache>
class PrefixIndex {
 public:
  using Ids = std::span<const std::int32_t>;

  struct Found {
    std::int64_t tokens = 0;    ///< how many of the ids the caches hold
    std::vector<Cache> caches;  ///< one for each layer, or none if `tokens` is 0
  };

  /// Remembers the full pages of `caches`, one for each layer, which have read `ids` and never evicted.
  void insert(Ids ids, std::string_view settings, std::span<const Cache> caches) {
    if (caches.empty())
      detail::fail<ArgumentError>("PrefixIndex: caches is empty; expected one for each layer");
    if (ids.empty()) return;
    Entry entry{.settings = std::string(settings), .used_at = ++clock_};
    for (const Cache& cache : caches) {
      check_holds(cache, std::ssize(ids));
      if (entry.step <= std::ssize(ids)) entry.step = std::lcm(entry.step, cache.rows().page_size());
      entry.unshared = detail::larger(entry.unshared, cache.needs_at(0).queries);
    }
    const Ids text = ids.first(static_cast<std::size_t>(std::ssize(ids) / entry.step * entry.step));
    if (text.empty()) return;

    const std::size_t place = place_of(text, settings);
    if (place < entries_.size() && common(entries_[place], text, settings) == std::ssize(text)) {
      entries_[place].used_at = clock_;
      return;
    }
    entry.ids.assign(text.begin(), text.end());
    entry.caches = forks(caches, std::ssize(text));
    const bool extends_previous =
        place > 0 && common(entries_[place - 1], text, settings) == std::ssize(entries_[place - 1].ids);
    if (extends_previous) {
      entries_[place - 1] = std::move(entry);
    } else {
      entries_.insert(entries_.begin() + static_cast<std::ptrdiff_t>(place), std::move(entry));
    }
  }

  /// Forks at the last full page that `ids` have in common with a remembered text. It leaves the last token
  /// to be read, for its logits, or as many as the caches record queries of.
  Found find(Ids ids, std::string_view settings) {
    // In sorted order, the longest common start is a neighbour's.
    const std::size_t place = place_of(ids, settings);
    Entry* best = nullptr;
    std::int64_t most = 0;
    for (std::size_t at = place > 0 ? place - 1 : 0; at <= place && at < entries_.size(); ++at) {
      Entry& entry = entries_[at];
      const auto usable =
          detail::smaller<std::int64_t>(common(entry, ids, settings), std::ssize(ids) - entry.unshared);
      if (const std::int64_t tokens = usable / entry.step * entry.step; tokens > most) {
        best = &entry;
        most = tokens;
      }
    }
    if (best == nullptr) return {};
    best->used_at = ++clock_;
    return {most, forks(best->caches, most)};
  }

  /// Texts remembered. One that starts another does not count.
  std::int64_t size() const { return std::ssize(entries_); }

  /// Lets go of the text that was inserted or found longest ago. False if there was none.
  bool forget_oldest() {
    if (entries_.empty()) return false;
    entries_.erase(std::min_element(entries_.begin(), entries_.end(),
                                    [](const Entry& a, const Entry& b) { return a.used_at < b.used_at; }));
    return true;
  }

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::string settings;
    std::vector<std::int32_t> ids = {};
    std::vector<Cache> caches = {};
    std::int64_t step = 1;      ///< the tokens that fill a whole number of pages in every layer
    std::int64_t unshared = 1;  ///< the last tokens of a prompt, which must be read anew
    std::int64_t used_at = 0;
  };

  static void check_holds(const Cache& cache, std::int64_t tokens) {
    cache.check_rewindable("PrefixIndex", cache.needs_at(0));
    if (cache.counts().batch() != 1 || cache.size() != tokens) {
      detail::fail<ArgumentError>("PrefixIndex: a cache holds ", cache.counts().batch(), " sequences of ",
                                  cache.size(), " tokens; expected one sequence of the ", tokens, " ids");
    }
  }

  static std::vector<Cache> forks(std::span<const Cache> caches, std::int64_t tokens) {
    std::vector<Cache> all;
    all.reserve(caches.size());
    for (const Cache& cache : caches) all.push_back(attn::fork(cache, tokens));
    return all;
  }

  static std::int64_t common(const Entry& entry, Ids ids, std::string_view settings) {
    if (entry.settings != settings) return 0;
    return std::mismatch(ids.begin(), ids.end(), entry.ids.begin(), entry.ids.end()).first - ids.begin();
  }

  std::size_t place_of(Ids ids, std::string_view settings) const {
    const auto precedes = [&](const Entry& entry) {
      if (entry.settings != settings) return entry.settings < settings;
      return std::lexicographical_compare(entry.ids.begin(), entry.ids.end(), ids.begin(), ids.end());
    };
    return static_cast<std::size_t>(std::partition_point(entries_.begin(), entries_.end(), precedes) -
                                    entries_.begin());
  }

  std::vector<Entry> entries_;  ///< sorted by settings, and then by ids
  std::int64_t clock_ = 0;
};

}  // namespace attn
