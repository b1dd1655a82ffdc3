#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "attn/core/rotation.hpp"
#include "attn/core/source.hpp"
#include "attn/ops/encode.hpp"

namespace attn {

namespace detail {

/// The one turn that takes a key from one encoding to another. The position that it is asked about is the
/// key's index.
template <class From, class To, class Space>
struct Move {
  From from;
  To to;
  Positions<Space> old_positions;
  Positions<Space> new_positions;

  ATTN_HD Pairing pairing() const { return to.pairing(); }
  ATTN_HD double attention_factor() const { return attention_factor_of(to) / attention_factor_of(from); }

  ATTN_HD double angle(std::int32_t pair, RotarySite key) const {
    const auto at = [key](const Positions<Space>& positions) {
      return RotarySite{key.batch, key.kv_head, positions(key.batch, key.kv_head, key.position)};
    };
    return angle_of(to, pair, at(new_positions)) - angle_of(from, pair, at(old_positions));
  }
};

/// A first position, or a table of positions, for the keys `k`.
template <class Space, class Where>
Positions<Space> key_positions(const char* name, const Where& where, const Shape& k) {
  if constexpr (std::integral<Where>) {
    return {.first = checked_start("move_keys", name, static_cast<std::int64_t>(where), k[2])};
  } else {
    static_assert(std::convertible_to<const Where&, View<const std::int32_t, Space>>,
                  "attn: move_keys takes a first position, or int32 positions in the backend's memory");
    return {.table = checked_positions<Space>("move_keys", name, where, k)};
  }
}

}  // namespace detail

/// Keys that `old_rotation` encoded at `from`, as `new_rotation` would have encoded them at `to`.
///
/// `from` and `to` are each a first position, or each key's: [tokens], [batch, tokens] or [batch, heads,
/// tokens]. Every move rounds once more, so move from an unmodified source where there is one.
template <Backend B, Rotation Old, Rotation New, TensorLike K, class From, class To>
auto move_keys(const B& backend, const Old& old_rotation, const New& new_rotation, const K& k,
               const From& from, const To& to) {
  using Space = typename B::Space;
  detail::check_four_axes("move_keys", "k", k.shape());
  if (detail::follows_length(old_rotation) || detail::follows_length(new_rotation)) {
    detail::fail<ArgumentError>(
        "move_keys: a rotation follows the sequence's length; expected fixed ones, as Rope::at_length gives");
  }
  if (old_rotation.pairing() != new_rotation.pairing()) {
    detail::fail<ArgumentError>("move_keys: the rotations turn ", old_rotation.pairing().dim, " and ",
                                new_rotation.pairing().dim, " dimensions; expected the same dim and pairing");
  }
  const auto old_positions = detail::key_positions<Space>("from", from, k.shape());
  const auto new_positions = detail::key_positions<Space>("to", to, k.shape());
  const auto tables = detail::lender(backend);
  auto undone = detail::bind_for_keys("move_keys", old_rotation, tables, k.shape(), old_positions);
  auto done = detail::bind_for_keys("move_keys", new_rotation, tables, k.shape(), new_positions);
  auto moved = cast<typename K::Value>(backend, k);
  using Move = detail::Move<decltype(undone), decltype(done), Space>;
  detail::rotate_bound(backend, Move{undone, done, old_positions, new_positions}, moved.view(), {},
                       k.extent(1));
  return moved;
}

/// The same under one rotation: a pure turn, which does not apply the attention factor again.
template <Backend B, Rotation R, TensorLike K, class From, class To>
auto move_keys(const B& backend, const R& rotation, const K& k, const From& from, const To& to) {
  return attn::move_keys(backend, rotation, rotation, k, from, to);
}

}  // namespace attn
