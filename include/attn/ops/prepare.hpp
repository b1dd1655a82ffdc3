#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/core/call.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/source.hpp"
#include "attn/core/spec.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/checks.hpp"
#include "attn/ops/length.hpp"
#include "attn/ops/options.hpp"
#include "attn/ops/packed.hpp"

namespace attn {

/// What holds both keys and values: a tile source, or a cache, whose `source()` is one.
template <class X>
concept KeyValues = TileSource<X> || requires(const X& cache) {
  { cache.source() } -> TileSource;
};

namespace detail {

template <class B>
using OptionsFor = Options<typename B::Space>;

inline std::int32_t given_start(const char* operation, const char* name, std::optional<std::int64_t> start,
                                const char* table_name, bool has_table, std::int64_t tokens) {
  if (start && has_table) {
    fail<ArgumentError>(operation, ": both ", name, " and ", table_name, " were given; expected one of them");
  }
  return checked_start(operation, name, start.value_or(0), tokens);
}

template <class Q, class Space>
Positions<Space> given_query_positions(const char* operation, const Options<Space>& options,
                                       [[maybe_unused]] const Q& q, const Shape& padded) {
  const auto& table = options.q_positions;
  const std::int32_t first =
      given_start(operation, "q_start", options.q_start, "q_positions", table.given(), padded[2]);
  if constexpr (TensorLike<Q>) {
    return {checked_positions(operation, "q_positions", table, padded), first};
  } else {
    return {packed_positions(operation, table, q.rows.shape()), first};
  }
}

/// Keys alone, for operations that read no values.
template <TensorLike K, class Space>
auto make_source(const char* operation, const Options<Space>& options, const K& k) {
  static_assert(std::same_as<typename K::Space, Space>,
                "attn: k is not in the backend's memory; use attn::to");
  check_four_axes(operation, "k", k.shape());
  if (options.k_positions.given() && !options.q_positions.given() && !options.q_start) {
    fail<ArgumentError>(operation, ": k_positions came alone; expected q_positions or q_start with it");
  }
  const auto counts = checked_counts(operation, options.key_counts, k.shape());
  const std::int32_t first = given_start(operation, "k_start", options.k_start, "k_positions",
                                         options.k_positions.given(), k.extent(2));
  return DenseSource<typename K::Value, Space>{
      .keys = k,
      .positions = {checked_positions(operation, "k_positions", options.k_positions, k.shape(), counts),
                    first},
      .counts = counts};
}

template <TensorLike K, TensorLike V, class Space>
auto make_source(const char* operation, const Options<Space>& options, const K& k, const V& v) {
  static_assert(std::same_as<typename K::Value, typename V::Value>,
                "attn: k and v must have one element type; convert with attn::cast");
  static_assert(std::same_as<typename V::Space, Space>,
                "attn: v is not in the backend's memory; use attn::to");
  check_keys_and_values(operation, k.shape(), v.shape());
  auto source = make_source(operation, options, k);
  source.values = v;
  return source;
}

template <KeyValues X, class Space>
auto make_source(const char* operation, const Options<Space>& options, const X& holder) {
  if (options.k_start || options.k_positions.given() || options.key_counts.given()) {
    fail<ArgumentError>(operation,
                        ": k_start, k_positions or key_counts came with a cache or a tile source, "
                        "which has its own; expected none of them");
  }
  if constexpr (TileSource<X>) {
    return holder;
  } else {
    return holder.source();
  }
}

template <class Source>
KeyEncoding key_encoding(const Source& source) {
  if constexpr (HasKeyEncoding<Source>) {
    return source.encoding;
  } else {
    return {};
  }
}

inline void check_same_rotation(const char* operation, std::uint64_t of_keys, std::uint64_t of_spec) {
  if (of_keys != of_spec && of_keys != kCallersRotation) {
    fail<ArgumentError>(operation, ": the cache's keys were stored ", of_keys == 0 ? "without a" : "with one",
                        " rotation and the spec has ", of_spec == 0 ? "none" : "another",
                        "; expected the position encoder that filled the cache");
  }
}

template <class R>
void check_encoding(const char* operation, const KeyEncoding& encoding, const R& rotation, bool q_at_end) {
  if (encoding.rotation != 0) {
    check_same_rotation(operation, encoding.rotation, fingerprint(rotation, encoding.probed));
  }
  if (encoding.rotation == kCallersRotation && follows_length(rotation)) {
    fail<ArgumentError>(operation,
                        ": the pages' keys are rotated, and the rotation follows the sequence's length; "
                        "expected unrotated keys, or Rope::at_length");
  }
  if (encoding.renumber && !q_at_end) {
    fail<ArgumentError>(operation,
                        ": q_start or q_positions came with a cache that counts positions within "
                        "itself; expected neither, since its queries are its latest tokens");
  }
}

/// Checks a call's arguments and binds its policies. `keys` is k; k and v; a tile source; or a cache. The
/// call is good for as long as `backend`, which comes from `lender`. With packed queries, a backend can take
/// only the parts that `for_each_even_part` makes of it.
template <class B, class S, class Q, class... Keys>
auto prepare(const char* operation, const B& backend, const S& spec, const OptionsFor<B>& options, const Q& q,
             const Keys&... keys) {
  static_assert(!kDrops<S>, "attn: dropout is for attend and backward; pass spec.without_dropout()");
  static_assert(
      kDrops<S> || requires { spec.parts(); },
      "attn: policies go in a spec, as in attn::spec().mask(my_mask)");
  const auto source = make_source(operation, options, keys...);
  using Source = std::remove_const_t<decltype(source)>;
  static_assert(Element<typename Q::Value>, "attn: q must hold float, attn::bf16, attn::f16 or double");
  static_assert(std::same_as<typename Q::Value, typename Source::Value>,
                "attn: q and k must have one element type; convert with attn::cast");
  static_assert(std::same_as<typename Q::Space, typename B::Space> &&
                    std::same_as<typename Source::Space, typename B::Space>,
                "attn: a tensor is not in the backend's memory; use attn::to");

  const auto rows = rows_of(q);
  const Shape q_shape = padded_shape(operation, rows.shape(), starts_of(q));
  Problem problem = checked_problem(operation, q_shape, source.shape());
  const auto& parts = spec.parts();
  const Pairing pairing = parts.rotation.pairing();
  check_pairing(operation, pairing, problem.dim);
  const KeyEncoding encoding = key_encoding(source);
  const bool q_at_end = !options.q_start && !options.q_positions.given();
  check_encoding(operation, encoding, parts.rotation, q_at_end);

  const auto q_positions = given_query_positions(operation, options, q, q_shape);
  const auto sequence_length = [&](std::int32_t batch) -> std::optional<std::int64_t> {
    const auto of_keys = length_of(source, batch);
    const auto of_queries = q_at_end ? of_keys : length_of(q_positions, starts_of(q), batch, problem.queries);
    return of_keys && of_queries ? std::max(of_keys, of_queries) : std::nullopt;
  };
  problem.length = checked_length(operation, problem.batch, sequence_length, options.length,
                                  follows_length(parts.rotation));
  problem.positions_rise = !q_positions.table.given() && positions_rise(source);
  Problem encoded = problem;
  if (encoding.renumber) encoded.length = problem.keys;

  check_device_code<typename B::Space, Role::Source, Source, Head>();
  auto rotation = bind_as<Role::Rotation>(parts.rotation, backend, encoded);
  auto mask = bind_mask(parts.mask, backend, problem);
  auto score = bind_modifier(parts.score, backend, problem);
  auto bias = bind_modifier(parts.bias, backend, encoded);
  return Call<Source, decltype(rotation), decltype(mask), Modifiers<decltype(score), decltype(bias)>>{
      {.problem = problem,
       .q = rows,
       .q_positions = q_positions,
       .q_at_end = q_at_end,
       .rotate_keys = pairing.dim > 0 && encoding.rotation == 0,
       .scale = parts.scale.value_or(1 / std::sqrt(static_cast<double>(problem.dim))),
       .sinks = bind_sinks(operation, parts.sinks, backend, problem.heads)},
      source,
      rotation,
      mask,
      {score, bias, encoding.renumber}};
}

/// `prepare` for the operations that carry out a spec's dropout.
template <class B, class S, class Q, class... Keys>
auto prepare_with_dropout(const char* operation, const B& backend, const S& spec,
                          const OptionsFor<B>& options, const Q& q, const Keys&... keys) {
  if constexpr (kDrops<S>) {
    const auto call = prepare(operation, backend, spec.without_dropout(), options, q, keys...);
    return DroppingCall<std::remove_const_t<decltype(call)>>{call, Draws::of(spec.dropout())};
  } else {
    return prepare(operation, backend, spec, options, q, keys...);
  }
}

/// Results are laid out as q is, packed or not.
inline Shape lse_shape(const Shape& q) {
  Shape shape;
  for (int axis = 0; axis + 1 < q.rank(); ++axis) shape.push_back(q[axis]);
  return shape;
}

inline Shape out_shape(Shape q, const Problem& p) {
  q[q.rank() - 1] = p.value_dim;
  return q;
}

inline Shape mass_shape(const Problem& p) { return {p.batch, p.kv_heads, p.keys}; }

}  // namespace detail
}  // namespace attn
