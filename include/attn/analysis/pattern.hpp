#pragma once

#include <type_traits>
#include <utility>

#include "attn/core/site_table.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/options.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace analysis {

/// The weights that `attend` would use, unevaluated. `pattern` makes one.
template <class S, class T, class Space, class Keys>
struct Pattern {
  S spec;
  View<const T, Space> q;
  Keys k;
  Options<Space> options;
};

/// It borrows q, the options' tables and `k`, which is a tensor, a cache or a tile source.
template <class S, class Q, class K, class T = typename std::remove_cvref_t<Q>::Value,
          class Space = typename std::remove_cvref_t<Q>::Space>
auto pattern(const S& spec, Q&& q, K&& k, const std::type_identity_t<Options<Space>>& options = {}) {
  using Given = std::remove_cvref_t<K>;
  static_assert(TensorLike<Given> || TileSource<Given> || std::is_lvalue_reference_v<K>,
                "attn: a pattern borrows its cache: keep that in a variable first");
  using Keys = std::conditional_t<TensorLike<Given>, View<const T, Space>,
                                  std::conditional_t<TileSource<Given>, Given, const Given&>>;
  return Pattern<S, T, Space, Keys>{spec, View<const T, Space>(std::forward<Q>(q)),
                                    static_cast<Keys>(std::forward<K>(k)), options};
}

/// Weights of your own to compare a pattern with, each 0 or more. `weights` is a function of a `Site`, under
/// the rules for policies, or a tensor that broadcasts to [batch, heads, queries, keys].
template <class Weights>
struct Target {
  Weights weights;
};

template <class Weights>
Target(Weights) -> Target<Weights>;

}  // namespace analysis

namespace detail::analysis {

template <class T>
struct TableWeights {
  SiteTableView<T> table;

  ATTN_HD Real<T> operator()(Site site) const { return convert<Real<T>>(table[site]); }
};

template <class Weights, class Tables>
auto bind_target(const Weights& weights, const Tables& tables, const Problem& problem) {
  if constexpr (TensorLike<Weights>) {
    using T = typename Weights::Value;
    const SiteTable<T, typename Weights::Space> table(read_only(weights));
    return TableWeights<T>{table.template checked_view<Tables>("compare", problem)};
  } else {
    return bind_as<Role::Callable, Site>(weights, tables, problem);
  }
}

}  // namespace detail::analysis
}  // namespace attn
