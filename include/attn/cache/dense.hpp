#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/cache/dense_source.hpp"
#include "attn/cache/needs.hpp"
#include "attn/cache/storage.hpp"
#include "attn/cache/token_rows.hpp"
#include "attn/core/ranking.hpp"
#include "attn/core/source.hpp"
#include "attn/ops/encode.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/ops/move_keys.hpp"

namespace attn {

/// The keys and values of one layer: contiguous rows per KV head, in time order, with their text positions.
///
/// Each step is `append`, then `attend` with the cache in place of k and v, then `observe` if a scorer needs
/// it; `attn::Attention` does all three. The first `append` fixes the shape and the position encoder. A call
/// that throws changes nothing. Copies are deep, and views last until the next change.
template <Element T, class MemorySpace = Host>
class DenseCache {
 public:
  using Value = T;
  using Space = MemorySpace;

  explicit DenseCache(const Needs& needs = {}) {
    if (needs.queries < (needs.recent_mass ? 1 : 0)) {
      detail::fail<ArgumentError>("cache: Needs::queries is ", needs.queries,
                                  "; expected 0 or more, and at least 1 with recent_mass");
    }
    now_.needs = needs;
  }

  DenseCache(const DenseCache& other) : now_(other.now_) {
    // Only these are written in place; the other columns are replaced whole.
    now_.rows = now_.rows.clone();
  }

  DenseCache(DenseCache&& other) noexcept : now_(std::exchange(other.now_, {})) {}

  DenseCache& operator=(DenseCache other) noexcept {
    std::swap(now_, other.now_);
    return *this;
  }

  ~DenseCache() = default;

  /// Tokens held, per head.
  std::int64_t size() const { return now_.rows.size(); }

  /// The next token's position: the tokens ever appended, plus `first_position()`.
  std::int64_t seen() const { return now_.seen; }

  /// Where the text starts: 0, unless it was moved.
  std::int64_t first_position() const { return now_.first_position; }

  const Needs& needs() const { return now_.needs; }

  /// [batch, kv_heads, size, dim], as stored: rotated, unless the cache was made with `within_cache` or the
  /// rotation follows the length.
  View<const T, Space> keys() const { return now_.rows.keys(); }
  View<const T, Space> values() const { return now_.rows.values(); }

  /// [batch, kv_heads, size]. `mass` and `state` are absent unless needed.
  View<const std::int32_t, Space> positions() const { return now_.rows.positions(); }
  View<const Real<T>, Space> mass() const { return now_.mass.view(); }
  View<const float, Space> state() const { return now_.state.view(); }

  /// The latest queries, unrotated: [batch, heads, at most needs().queries, dim].
  View<const T, Space> queries() const { return now_.queries.view(); }

  /// False between an `append` and its `observe`, if the cache records anything of queries.
  bool observed() const { return now_.observed == now_.seen || !(needs().mass || needs().queries > 0); }

  CacheBytes bytes() const {
    CacheBytes all = now_.rows.bytes();
    all.bookkeeping += now_.mass.bytes() + now_.state.bytes() + now_.queries.bytes();
    return all;
  }

  detail::DenseCacheSource<T, Space> source() const {
    if (!now_.rows.given())
      detail::fail<ArgumentError>("cache: it is new and has no shape; expected an append first");
    return {{.keys = keys(), .values = values(), .positions = {positions()}},
            {now_.is_rotated ? now_.rotation : 0, needs().within_cache, now_.probed},
            static_cast<std::int32_t>(seen())};
  }

  /// Adds unrotated keys and their values, [batch, kv_heads, tokens, dim], at the next positions.
  template <Backend B, class S, TensorLike K, TensorLike V>
  void append(const B& backend, const S& spec, const K& k, const V& v) {
    static_assert(std::same_as<typename K::Value, T> && std::same_as<typename V::Value, T>,
                  "attn: k and v must have the cache's element type; convert with attn::cast");
    detail::check_keys_and_values("append", k.shape(), v.shape());
    append_rows(backend, spec.parts().rotation, detail::read_only(k), detail::read_only(v), v.extent(3));
  }

  /// The same for values that are a part of the keys, as in latent attention.
  template <Backend B, class S, TensorLike K>
  void append(const B& backend, const S& spec, const K& k, ValuesInKeys v) {
    static_assert(std::same_as<typename K::Value, T>,
                  "attn: k must have the cache's element type; convert with attn::cast");
    detail::check_four_axes("append", "k", k.shape());
    if (v.dim < 1 || v.dim > k.extent(3)) {
      detail::fail<ShapeError>("append: ValuesInKeys::dim is ", v.dim, "; expected 1 to the keys' ",
                               k.extent(3));
    }
    append_rows(backend, spec.parts().rotation, detail::read_only(k), {}, v.dim);
  }

  /// Moves the text so that it starts at `position`, as if it had been appended there. Evicted tokens keep
  /// their gaps. Each move rounds rotated keys once more.
  template <Backend B, class S>
  void move_to(const B& backend, const S& spec, std::int64_t position) {
    const auto& rotation = spec.parts().rotation;
    detail::checked_start("move_to", "position", position, seen() - first_position());
    const auto offset = static_cast<std::int32_t>(position - first_position());
    if (now_.rows.given())
      detail::check_same_rotation("move_to", now_.rotation, detail::fingerprint(rotation, now_.probed));
    follow(backend);
    State next = now_;
    if (size() > 0 && offset != 0) {
      next.rows = now_.rows.shifted(backend, offset);
      if (source().encoding.rotation != 0) {
        const auto moved = move_keys(backend, rotation, keys(), positions(), next.rows.positions());
        next.rows = next.rows.with_keys(backend, moved);
      }
    }
    next.first_position = position;
    next.seen += offset;
    next.observed += offset;
    if (now_.rows.given()) remember(rotation, next);
    now_ = std::move(next);
  }

  /// Records what `needs()` asks of the latest tokens' queries. `lse` comes from their `attend` on this
  /// cache.
  template <Backend B, class S, TensorLike Q, TensorLike L>
  void observe(const B& backend, const S& spec, const Q& q, const L& lse) {
    detail::check_four_axes("observe", "q", q.shape());
    const std::int64_t unobserved = seen() - now_.observed;
    if (q.extent(2) > unobserved || (needs().mass && q.extent(2) < unobserved)) {
      detail::fail<ArgumentError>("observe: q has ", q.extent(2), " tokens; expected the ", unobserved,
                                  " that were appended since the last observe");
    }
    follow(backend);
    State next = now_;
    if (needs().mass) {
      auto sum = key_mass(backend, spec, q, *this, lse);
      backend.for_each(sum.size(), 1, detail::AddElement<Real<T>>{sum.data(), mass().data()});
      next.mass = std::move(sum);
    }
    if (needs().queries > 0) next.queries = latest_queries(backend, detail::read_only(q));
    next.observed = seen();
    now_ = std::move(next);
  }

  /// Keeps the tokens at `indices`, [batch, kv_heads, kept] and rising, and frees the others' memory. On a
  /// device it waits, to check them.
  template <Backend B>
  void keep(const B& backend, View<const std::int32_t, Space> indices) {
    const SourceShape held = source().shape();
    detail::check_shape("keep", "indices", indices.shape(), {held.batch, held.kv_heads, indices.extent(2)});
    check_rising(to_host(backend, indices));
    keep(backend, indices, detail::Trusted{});
  }

  template <Backend B>
  void keep(const B& backend, View<const std::int32_t, Space> indices, detail::Trusted /*tag*/) {
    follow(backend);
    State next = now_;
    next.rows = now_.rows.gathered(backend, indices);
    next.mass = now_.mass.gathered(backend, indices);
    next.state = now_.state.gathered(backend, indices);
    now_ = std::move(next);
  }

  /// Frees the room that was reserved for tokens to come.
  template <Backend B>
  void shrink_to_fit(const B& backend) {
    follow(backend);
    now_.rows = now_.rows.fitted(backend);
  }

  /// Stops recording what `remaining` does not need, and frees it.
  void narrow(const Needs& remaining) {
    check_records("narrow", remaining);
    if (!remaining.mass) now_.mass = {};
    if (!remaining.state) now_.state = {};
    if (remaining.queries == 0) now_.queries = {};
    now_.needs = remaining;
  }

  /// Throws unless the cache has been recording all of `wanted`.
  void check_records(const char* operation, const Needs& wanted) const {
    const char* missing = nullptr;
    if (wanted.mass && !needs().mass) missing = "mass";
    if (wanted.queries > needs().queries) missing = "that many queries";
    if (wanted.state && !needs().state) missing = "state";
    if (wanted.within_cache && !needs().within_cache) missing = "within_cache";
    if (missing != nullptr) {
      detail::fail<ArgumentError>(operation, ": the cache was made without ", missing,
                                  "; expected one made with the scorer's needs()");
    }
  }

  /// The per-token state, to be changed.
  template <Backend B>
  View<float, Space> edit_state(const B& backend) {
    follow(backend);
    now_.state = now_.state.clone();
    return now_.state.view();
  }

  /// Undoes every later change when it goes out of scope, unless its `commit()` was called. It copies no
  /// tokens.
  auto transaction() { return detail::Undo<State>(now_); }

 protected:
  /// The count that `select::Evicting` settled on, or 0. It lives here so that a transaction takes it back
  /// too.
  std::int64_t settled_budget() const { return now_.settled_budget; }
  void settle_budget(std::int64_t count) { now_.settled_budget = count; }

 private:
  template <class Item>
  using Column = detail::Column<Item, Space>;

  struct State {
    Needs needs;
    detail::TokenRows<T, Space> rows;
    Column<Real<T>> mass;
    Column<float> state;
    Column<T> queries;
    std::int64_t first_position = 0;
    std::int64_t seen = 0;
    std::int64_t observed = 0;   ///< `seen` at the last `observe`
    std::uint64_t rotation = 0;  ///< the fingerprint of the one that it was filled under
    std::int32_t probed = -1;    ///< the last position that the fingerprint asked about
    std::int64_t settled_budget = 0;
    bool is_rotated = false;
  };

  /// A change frees the memory that it copied from, so that must happen in the order of the stream that
  /// copies.
  template <class B>
  void follow(const B& backend) {
    const auto hand_over = [&backend](const auto&... column) { (column.hand_over(backend.space()), ...); };
    hand_over(now_.rows, now_.mass, now_.state, now_.queries);
  }

  /// Takes the rotation's fingerprint at the last position that it sees of this state.
  template <class R>
  static void remember(const R& rotation, State& state) {
    state.probed = static_cast<std::int32_t>((state.needs.within_cache ? state.rows.size() : state.seen) - 1);
    state.rotation = detail::fingerprint(rotation, state.probed);
  }

  template <class B, class R>
  void append_rows(const B& backend, const R& rotation, View<const T, Space> k, View<const T, Space> v,
                   std::int64_t value_dim) {
    detail::check_pairing("append", rotation.pairing(), k.extent(3));
    const std::int64_t tokens = k.extent(2);
    const std::int32_t first = detail::checked_start("append", "the next position", seen(), tokens);
    State next = now_;
    if (now_.rows.given()) {
      detail::check_same_rotation("append", now_.rotation, detail::fingerprint(rotation, now_.probed));
    } else {
      next.is_rotated = !needs().within_cache && !detail::follows_length(rotation);
    }

    follow(backend);
    // Doubling an evicted cache would take back much of what eviction freed.
    const std::int64_t slowness = size() < seen() - first_position() ? 8 : 1;
    next.rows = now_.rows.appended(backend, k, v, value_dim, first, slowness);
    if (next.is_rotated)
      detail::rotate_tensor(backend, rotation, next.rows.last_keys(tokens), {.first = first});
    next.seen += tokens;
    remember(rotation, next);
    const Shape per_token{k.extent(0), k.extent(1), next.rows.size()};
    if (needs().mass) next.mass = now_.mass.extended(backend, size(), per_token);
    if (needs().state) next.state = now_.state.extended(backend, size(), per_token);
    now_ = std::move(next);
  }

  template <class B>
  Tensor<T, Space> latest_queries(const B& backend, View<const T, Space> q) const {
    detail::checked_problem("observe", q.shape(), source().shape());
    const View<const T, Space> older = queries();
    const bool continues = older.given() && now_.observed + q.extent(2) == seen();
    if (continues)
      detail::check_shape("observe", "q", q.shape(),
                          {q.extent(0), older.extent(1), q.extent(2), q.extent(3)});
    const std::int64_t fresh = std::min(q.extent(2), needs().queries);
    const std::int64_t carried = continues ? std::min(older.extent(2), needs().queries - fresh) : 0;
    auto latest = detail::unfilled<T>(backend, {q.extent(0), q.extent(1), carried + fresh, q.extent(3)});
    if (carried > 0) {
      detail::copy(backend, older.slice(2, older.extent(2) - carried, carried),
                   latest.view().slice(2, 0, carried));
    }
    detail::copy(backend, q.slice(2, q.extent(2) - fresh, fresh), latest.view().slice(2, carried, fresh));
    return latest;
  }

  void check_rising(const Tensor<std::int32_t>& indices) const {
    for (std::int64_t i = 0; i < indices.size(); ++i) {
      const std::int64_t place = i % indices.extent(2);
      const std::int32_t index = indices.data()[i];
      if (index <= (place == 0 ? -1 : indices.data()[i - 1]) || index >= size()) {
        detail::fail<ArgumentError>("keep: indices holds ", index, " at place ", place,
                                    "; expected rising indices below the cache's ", size(), " tokens");
      }
    }
  }

  State now_;
};

namespace cache {

/// Asks a layer for a `DenseCache`.
struct Dense {
  template <class T, class Space>
  DenseCache<T, Space> make(const Needs& needs) const {
    return DenseCache<T, Space>(needs);
  }
};

}  // namespace cache
}  // namespace attn
