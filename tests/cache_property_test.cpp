// Random sequences of changes to a family of caches, against a plain model. RC_PARAMS sets the seed and how
// many there are, as in RC_PARAMS="seed=7 max_success=10000".
#include <doctest/doctest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <ostream>
#include <set>
#include <utility>
#include <vector>

#include "attn/attn.hpp"
#include "support/cache_model.hpp"

namespace cache_property_test {

using attn::Tensor;
using Pool = attn::PagePool<float>;

constexpr attn::Reference kExact;
constexpr std::int64_t kBatch = 2;
constexpr std::int64_t kKvHeads = 2;
constexpr std::int64_t kDim = 3;
constexpr std::int64_t kValueDim = 2;

enum class Kind {
  Decode,
  Chunk,
  Evict,
  EvictRagged,
  Fork,
  Prefix,
  Free,
  Fail,
  Begin,
  Commit,
  RollBack,
  Tidy
};

struct Step {
  Kind kind;
  std::size_t cache;
  std::size_t amount;
};

std::ostream& operator<<(std::ostream& out, const Step& step) {
  return out << "{kind " << static_cast<int>(step.kind) << ", cache " << step.cache << ", amount "
             << step.amount << "}";
}

template <class Number>
Number any_below(Number end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<Number>(0, end));
}

std::vector<Step> any_steps() {
  const auto to_step = [](std::size_t n) { return Step{static_cast<Kind>(n % 12), n / 12 % 12, n / 144}; };
  const auto number = rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, 144000));
  return *rc::gen::container<std::vector<Step>>(rc::gen::map(number, to_step));
}

/// What the model must know of the storage.
struct Rules {
  bool values_in_keys = false;
  std::size_t page_size = 1;
  const Pool* pool = nullptr;
  bool counts_pages = false;
  std::optional<attn::cache::Ring> ring = {};
  float error = 0;  ///< of an element
};

template <class Cache>
class Family {
 public:
  Family(const Cache& empty, const Rules& rules) : rules_(rules) {
    members_.push_back({empty, {.heads = std::vector<CacheModel::Head>(kBatch * kKvHeads)}});
    append(members_.front(), 0);
  }

  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;

  ~Family() {
    for (Member& member : members_) roll_back_all(member);
  }

  void run(const Step& step) {
    const auto chosen =
        std::next(members_.begin(), static_cast<std::ptrdiff_t>(step.cache % members_.size()));
    Member& member = *chosen;
    try {
      switch (step.kind) {
        case Kind::Decode:
          append(member, 1);
          break;
        case Kind::Chunk:
          append(member, step.amount % 12);
          break;
        case Kind::Evict:
          evict(member, step.amount, false);
          break;
        case Kind::EvictRagged:
          evict(member, step.amount, true);
          break;
        case Kind::Fork:
          adopt(member, attn::fork(member.cache), member.model);
          break;
        case Kind::Prefix:
          fork_at(member, step.amount % (member.model.size() + 1));
          break;
        case Kind::Free:
          release(chosen);
          break;
        case Kind::Fail:
          fail(member);
          break;
        case Kind::Begin:
          member.open.push_back({member.cache.transaction(), member.model});
          break;
        case Kind::Commit:
          end_transaction(member, true);
          break;
        case Kind::RollBack:
          end_transaction(member, false);
          break;
        case Kind::Tidy:
          tidy(member);
          break;
      }
    } catch (const attn::PoolExhausted&) {
      RC_ASSERT(rules_.pool != nullptr);
      RC_ASSERT(!knows_pages() || pages_wanted_ > rules_.pool->free_pages());
    }
    for (const Member& each : members_) check(each);
    if (knows_pages()) RC_ASSERT(rules_.pool->used_pages() == std::ssize(labels_but(nullptr)));
  }

 private:
  struct Open {
    decltype(std::declval<Cache&>().transaction()) change;
    CacheModel saved;
  };

  struct Member {
    Cache cache;
    CacheModel model;
    std::vector<Open> open = {};
  };

  /// An open transaction holds pages of its own, and a fork within one may or may not share.
  bool knows_pages() const {
    const auto is_open = [](const Member& member) { return !member.open.empty(); };
    return rules_.counts_pages && !forked_in_transaction_ &&
           std::none_of(members_.begin(), members_.end(), is_open);
  }

  std::set<int> labels_but(const Member* left_out) const {
    std::set<int> labels;
    for (const Member& member : members_) {
      if (&member == left_out) continue;
      for (const auto& head : member.model.heads) labels.insert(head.pages.begin(), head.pages.end());
    }
    return labels;
  }

  /// Makes a change that should turn the member's model into `next`, and that needs a free page for each new
  /// one and each shared one that it writes to.
  template <class Change>
  void apply(Member& member, CacheModel next, const Change& change) {
    const std::set<int> shared = labels_but(&member);
    pages_wanted_ = 0;
    for (std::size_t h = 0; h < next.heads.size(); ++h) {
      const std::vector<int>& before = member.model.heads[h].pages;
      const std::vector<int>& after = next.heads[h].pages;
      for (std::size_t i = 0; i < after.size(); ++i) {
        if (i >= before.size() || (before[i] != after[i] && shared.contains(before[i]))) ++pages_wanted_;
      }
    }
    change();
    member.model = std::move(next);
  }

  void append(Member& member, std::size_t tokens) {
    CacheModel next = member.model;
    if (rules_.ring) next.slide(rules_.ring->sinks, rules_.ring->window - (tokens > 0 ? 1 : 0));
    Tensor<float> k({kBatch, kKvHeads, static_cast<std::int64_t>(tokens), kDim});
    Tensor<float> v({kBatch, kKvHeads, k.extent(2), kValueDim});
    float* key = k.data();
    float* value = v.data();
    for (auto& head : next.heads) {
      for (std::int32_t i = 0; i < k.extent(2); ++i, ++next_id_) {
        head.tokens.push_back({next.seen + i, next_id_});
        for (std::int64_t c = 0; c < kDim; ++c) *key++ = CacheModel::element(next_id_, c);
        for (std::int64_t c = 0; c < kValueDim; ++c) *value++ = CacheModel::element(next_id_, kDim + c);
      }
      if (tokens > 0)
        CacheModel::write_from(head, head.tokens.size() - tokens, rules_.page_size, next_label_);
    }
    next.seen += static_cast<std::int32_t>(tokens);
    apply(member, next, [&] {
      if (rules_.values_in_keys)
        return member.cache.append(kExact, attn::spec(), k, attn::ValuesInKeys{kValueDim});
      member.cache.append(kExact, attn::spec(), k, v);
    });
  }

  /// Spares some first tokens, so that pages survive whole, and keeps a random share of the others.
  void evict(Member& member, std::size_t seed, bool is_ragged) {
    CacheModel next = member.model;
    attn::Selection<> selection{
        Tensor<std::int32_t>({kBatch, kKvHeads, static_cast<std::int64_t>(next.size())}),
        Tensor<std::int32_t>({kBatch, kKvHeads})};
    for (std::size_t h = 0; h < next.heads.size(); ++h) {
      const std::vector<CacheModel::Token> before = std::exchange(next.heads[h].tokens, {});
      std::optional<std::size_t> first_dropped;
      for (std::size_t i = 0; i < before.size(); ++i) {
        if (i < seed % 11 || attn::detail::hash(seed, is_ragged ? h : 0, i) % 4 < seed % 5) {
          selection.indices.data()[h * member.model.size() + next.heads[h].tokens.size()] =
              static_cast<std::int32_t>(i);
          next.heads[h].tokens.push_back(before[i]);
        } else if (!first_dropped) {
          first_dropped = i;
        }
      }
      selection.counts.data()[h] = static_cast<std::int32_t>(next.heads[h].tokens.size());
      if (first_dropped) CacheModel::write_from(next.heads[h], *first_dropped, rules_.page_size, next_label_);
      next.was_evicted = next.was_evicted || first_dropped;
    }
    apply(member, next, [&] { member.cache.keep(kExact, selection); });
  }

  void adopt(const Member& parent, Cache child, const CacheModel& model) {
    if (members_.size() == most_members_) return;
    forked_in_transaction_ = forked_in_transaction_ || !parent.open.empty();
    members_.push_back({std::move(child), model});
  }

  void fork_at([[maybe_unused]] const Member& parent, [[maybe_unused]] std::size_t tokens) {
    if constexpr (requires { parent.cache.rows().prefix(0); }) {
      const auto count = static_cast<std::int32_t>(tokens);
      if (parent.model.was_evicted) {
        RC_ASSERT_THROWS_AS(attn::fork(parent.cache, count), attn::ArgumentError);
        return;
      }
      CacheModel model = parent.model;
      model.seen = count;
      for (auto& head : model.heads) {
        head.tokens.resize(tokens);
        head.pages.resize((tokens + rules_.page_size - 1) / rules_.page_size);
      }
      adopt(parent, attn::fork(parent.cache, count), model);
    }
  }

  void release(typename std::list<Member>::iterator member) {
    if (members_.size() == 1) return;
    roll_back_all(*member);
    members_.erase(member);
  }

  void fail(Member& member) {
    const Tensor<float> wide({kBatch, kKvHeads, 2, kDim + 1});
    RC_ASSERT_THROWS_AS(member.cache.append(kExact, attn::spec(), wide, wide), attn::ShapeError);
    const Tensor<std::int32_t> repeated({kBatch, kKvHeads, 2});
    RC_ASSERT_THROWS_AS(member.cache.keep(kExact, repeated.view()), attn::ArgumentError);
  }

  static void end_transaction(Member& member, bool commits) {
    if (member.open.empty()) return;
    if (commits) {
      member.open.back().change.commit();
    } else {
      member.model = std::move(member.open.back().saved);
    }
    member.open.pop_back();
  }

  static void roll_back_all(Member& member) {
    while (!member.open.empty()) member.open.pop_back();
  }

  void tidy(Member& member) {
    member.cache.flush(kExact);
    if (rules_.ring) member.model.slide(rules_.ring->sinks, rules_.ring->window);
    member.cache.shrink_to_fit(kExact);
  }

  void check(const Member& member) const {
    const Cache& cache = member.cache;
    RC_ASSERT(cache.seen() == member.model.seen);
    RC_ASSERT(cache.size() == static_cast<std::int64_t>(member.model.size()));
    const Tensor<float> k = cache.copy_keys(kExact);
    const Tensor<float> v = cache.copy_values(kExact);
    const std::int64_t first_value = rules_.values_in_keys ? kDim - kValueDim : kDim;
    std::int64_t tokens = 0;
    std::int64_t pages = 0;
    std::int64_t wrong = 0;
    const auto compare = [&](float got, float wanted) {
      wrong += std::fabs(got - wanted) <= rules_.error ? 0 : 1;
    };
    for (std::int64_t h = 0; h < kBatch * kKvHeads; ++h) {
      const auto& head = member.model.heads[static_cast<std::size_t>(h)];
      RC_ASSERT(cache.count(h / kKvHeads, h % kKvHeads) == std::ssize(head.tokens));
      std::int64_t row = h * cache.size();
      const std::int32_t* position = cache.positions().at(h / kKvHeads, h % kKvHeads);
      for (const CacheModel::Token token : head.tokens) {
        wrong += *position++ == token.position ? 0 : 1;
        for (std::int64_t c = 0; c < kDim; ++c)
          compare(k.data()[row * kDim + c], CacheModel::element(token.id, c));
        for (std::int64_t c = 0; c < kValueDim; ++c)
          compare(v.data()[row * kValueDim + c], CacheModel::element(token.id, first_value + c));
        ++row;
      }
      tokens += std::ssize(head.tokens);
      pages += std::ssize(head.pages);
    }
    RC_ASSERT(wrong == 0);
    if (rules_.error == 0) RC_ASSERT(cache.bytes().payload == tokens * (first_value + kValueDim) * 4);
    if constexpr (requires { cache.rows().pages(); }) {
      const attn::CacheBytes bytes = cache.rows().bytes();
      RC_ASSERT(cache.rows().pages() == pages);
      if (rules_.pool) RC_ASSERT(bytes.payload + bytes.reserved == pages * rules_.pool->page_bytes());
    }
  }

  Rules rules_;
  std::list<Member> members_;
  std::size_t most_members_ = 1 + any_below<std::size_t>(4);  ///< few caches meet longer histories
  std::int32_t next_id_ = 0;
  int next_label_ = 0;
  std::int64_t pages_wanted_ = 0;
  bool forked_in_transaction_ = false;
};

template <class Storage>
void follows_model(const Storage& storage, const Rules& rules) {
  {
    Family family(attn::make_cache<float>(storage), rules);
    for (const Step& step : any_steps()) family.run(step);
  }
  if (rules.pool) RC_ASSERT(rules.pool->used_pages() == 0);
}

Rules any_rules() {
  return {.values_in_keys = any_below(2) == 1, .page_size = 1 + any_below<std::size_t>(6)};
}

/// Often too small.
Pool any_pool(const Rules& rules) {
  return {kExact,
          {.pages = 4 + any_below<std::int64_t>(80),
           .page_size = static_cast<std::int64_t>(rules.page_size),
           .dim = kDim,
           .value_dim = rules.values_in_keys ? 0 : kValueDim}};
}

TEST_SUITE("properties") {
  TEST_CASE("dense caches follow the model") {
    CHECK(rc::check([] { follows_model(attn::cache::Dense{}, any_rules()); }));
  }

  TEST_CASE("rings follow the model") {
    CHECK(rc::check([] {
      Rules rules = any_rules();
      rules.ring = {.window = 1 + any_below<std::int64_t>(12), .sinks = any_below<std::int64_t>(4)};
      follows_model(*rules.ring, rules);
    }));
  }

  TEST_CASE("paged caches that grow follow the model") {
    CHECK(rc::check([] {
      const Rules rules = any_rules();
      follows_model(attn::cache::Paged{static_cast<std::int64_t>(rules.page_size)}, rules);
    }));
  }

  TEST_CASE("paged caches in a pool follow the model, and run out of pages only when it does") {
    CHECK(rc::check([] {
      Rules rules = any_rules();
      const Pool pool = any_pool(rules);
      rules.pool = &pool;
      rules.counts_pages = true;
      follows_model(pool, rules);
    }));
  }

  TEST_CASE("quantised caches follow the model within half a step of their grid") {
    CHECK(rc::check([] {
      Rules rules = any_rules();
      const std::int64_t bits = any_below(2) == 1 ? 4 : 8;
      const std::int64_t group = 1 + any_below<std::int64_t>(5);
      const auto recent = any_below<std::int64_t>(5);
      rules.error = 1.0F / static_cast<float>((1 << bits) - 1) + 1e-6F;  // elements span at most 2
      if (any_below(2) == 1) return follows_model(attn::cache::Quantised<>{bits, group, recent}, rules);
      rules.page_size += 2;  // a row of codes carries its values' grids
      const Pool pool = any_pool(rules);
      rules.pool = &pool;
      follows_model(attn::cache::Quantised<Pool>{bits, group, recent, pool}, rules);
    }));
  }
}

}  // namespace cache_property_test
