#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "attn/core/rotate_call.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mpi/detail/rank_call.hpp"
#include "attn/mpi/shard.hpp"

namespace attn::detail::sharded {

/// The runs of a rank's own `tokens` that travel in one round: one from each end. In a zigzag, the queries of
/// every rank then see as much of every parcel, so none waits for its neighbour at any hop.
inline std::array<mpi::Run, 2> runs_of_round(std::int64_t tokens, std::int64_t round, std::int64_t rounds) {
  return {even_run(tokens, round, 2 * rounds), even_run(tokens, 2 * rounds - 1 - round, 2 * rounds)};
}

inline std::int64_t tokens_of_round(std::int64_t tokens, std::int64_t round, std::int64_t rounds) {
  const auto [front, back] = runs_of_round(tokens, round, rounds);
  return front.count + back.count;
}

/// Rotated keys with their values, indices and positions, laid out in one block or only measured.
template <class T, class Space>
struct Parcel {
  Arena arena;
  View<std::int32_t, Space> indices;
  View<std::int32_t, Space> positions;  ///< [batch, kv_heads, tokens], or [1, 1, tokens] if they are counted
  View<T, Space> keys;
  View<T, Space> values;

  Parcel(std::byte* block, const Problem& p, bool are_counted, std::int64_t tokens)
      : arena(block),
        indices(take<std::int32_t>({tokens})),
        positions(take<std::int32_t>(are_counted ? Shape{1, 1, tokens} : Shape{p.batch, p.kv_heads, tokens})),
        keys(take<T>({p.batch, p.kv_heads, tokens, p.dim})),
        values(take<T>({p.batch, p.kv_heads, tokens, p.value_dim})) {}

 private:
  template <class E>
  View<E, Space> take(const Shape& shape) {
    return {arena.take<E>(element_count(shape)), shape};
  }
};

/// A rank's room for parcels: one in hand, which it attends to while sending it on, and one arriving. Both
/// lie in host memory, and a device has a copy of the first.
template <class B, class S, class T, class Space = typename B::Space>
class ParcelRoom {
  static constexpr bool kOnHost = std::same_as<Space, Host>;

 public:
  ParcelRoom(const B& backend, const RankCall<B, S, T>& call, std::int64_t most_tokens)
      : backend_(backend),
        call_(call),
        are_counted_(call.key_places().are_counted()),
        in_hand_({bytes(most_tokens)}, Uninitialised{}),
        arriving_({bytes(most_tokens)}, Uninitialised{}),
        on_device_(unfilled<std::byte>(backend, {kOnHost ? 0 : bytes(most_tokens)})) {}

  std::int64_t bytes(std::int64_t tokens) const { return laid_out(nullptr, tokens).arena.used(); }
  const std::byte* in_hand() const { return in_hand_.data(); }
  std::byte* arriving() { return arriving_.data(); }

  /// Takes this rank's own tokens in hand. Only here is a key rotated.
  void pack(const std::array<mpi::Run, 2>& runs) {
    const auto parcel = laid_out(readable(), runs[0].count + runs[1].count);
    const Places<Space>& places = call_.key_places();
    const auto positions = are_counted_ ? View<const std::int32_t, Space>(places.position_table().data(),
                                                                          {1, 1, call_.own().keys})
                                        : places.position_table();
    std::int64_t packed = 0;
    for (const mpi::Run& run : runs) {
      const auto from = [&](const auto& own, int axis) { return own.slice(axis, run.first, run.count); };
      const auto to = [&](const auto& whole, int axis) { return whole.slice(axis, packed, run.count); };
      const auto part = call_.part({}, call_.own_keys(run));
      copy(backend_, from(places.index_table(), 0), to(parcel.indices, 0));
      copy(backend_, from(positions, 2), to(parcel.positions, 2));
      copy(backend_, part.source.values, to(parcel.values, 2));
      if (part.rotate_keys) {
        rotate_keys_into(backend_, part, to(parcel.keys, 2));
      } else {
        copy(backend_, part.source.keys, to(parcel.keys, 2));
      }
      packed += run.count;
    }
    if constexpr (!kOnHost) backend_.space().download(in_hand_.data(), readable(), size_of(packed));
  }

  /// Takes what has arrived in hand.
  void turn() noexcept { std::swap(in_hand_, arriving_); }

  /// Lets the backend read what `turn` took in hand.
  void unpack([[maybe_unused]] std::int64_t tokens) {
    if constexpr (!kOnHost) backend_.space().upload(readable(), in_hand_.data(), size_of(tokens));
  }

  Keys<T, Space> keys(std::int64_t tokens) {
    const auto parcel = laid_out(readable(), tokens);
    const View<const std::int32_t, Space> positions =
        are_counted_ ? for_all_heads<Space>(parcel.positions.data(), parcel.keys.shape()) : parcel.positions;
    return {
        {.keys = parcel.keys, .values = parcel.values, .positions = {positions}, .is_in_order = are_counted_},
        {parcel.indices.data()},
        true};
  }

 private:
  std::byte* readable() { return kOnHost ? in_hand_.data() : on_device_.data(); }
  std::size_t size_of(std::int64_t tokens) const { return static_cast<std::size_t>(bytes(tokens)); }

  Parcel<T, Space> laid_out(std::byte* block, std::int64_t tokens) const {
    return {block, call_.own(), are_counted_, tokens};
  }

  const B& backend_;
  const RankCall<B, S, T>& call_;
  bool are_counted_;
  Tensor<std::byte> in_hand_;
  Tensor<std::byte> arriving_;
  Tensor<std::byte, Space> on_device_;
};

}  // namespace attn::detail::sharded
