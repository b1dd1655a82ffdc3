#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/serial.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mpi/detail/setback.hpp"
#include "attn/mpi/detail/transfers.hpp"
#include "attn/mpi/group.hpp"
#include "attn/ops/merge.hpp"

namespace attn::detail::sharded {

/// A binomial tree over the ranks. Rank r's parent is r without its lowest bit, and its children are r plus
/// each lower bit.
class Tree {
 public:
  explicit Tree(const mpi::Group& group) : rank_(group.rank()), ranks_(group.size()), transfers_(group) {}

  /// After it, passing rows of that size or less allocates nothing.
  template <class Rows>
  void reserve(const Rows& rows) {
    transfers_.reserve_two(static_cast<std::int64_t>(larger(rows.out.bytes(), rows.lse.bytes())));
  }

  /// Rank 0 ends with the `join()` of all. Each of these has the members `out` and `lse`, on the host.
  template <class Rows, class Join>
  void gather(const Rows& own, Rows& arriving, const Join& join) {
    for (std::int64_t bit = 1; has_child(bit); bit *= 2) {
      receive(arriving, rank_ + bit);
      join();
    }
    if (rank_ > 0) send(own, parent());
  }

  template <class Rows>
  void spread(Rows& rows) {
    if (rank_ > 0) receive(rows, parent());
    for (std::int64_t bit = std::int64_t{1} << 30; bit > 0; bit /= 2) {
      if (has_child(bit)) send(rows, rank_ + bit);
    }
  }

 private:
  std::int64_t parent() const { return rank_ & (rank_ - 1); }
  bool has_child(std::int64_t bit) const { return rank_ % (2 * bit) == 0 && rank_ + bit < ranks_; }

  template <class Rows>
  void send(const Rows& rows, std::int64_t to) {
    transfers_.send(rows.out.data(), static_cast<std::int64_t>(rows.out.bytes()), static_cast<int>(to));
    transfers_.send(rows.lse.data(), static_cast<std::int64_t>(rows.lse.bytes()), static_cast<int>(to));
    transfers_.wait();
  }

  template <class Rows>
  void receive(Rows& rows, std::int64_t from) {
    transfers_.receive(rows.out.data(), static_cast<std::int64_t>(rows.out.bytes()), static_cast<int>(from));
    transfers_.receive(rows.lse.data(), static_cast<std::int64_t>(rows.lse.bytes()), static_cast<int>(from));
    transfers_.wait();
  }

  std::int64_t rank_;
  std::int64_t ranks_;
  Transfers transfers_;
};

/// Merges each rank's `attend_own()`, on the host, where the messages are. One rank finishes the sum and the
/// others get its bytes, so they have the same bits even on different processors.
template <class T, class B, class S, class AttendOwn>
Result<T, typename B::Space> join_ranks(const B& backend, const mpi::Group& group, const S& spec,
                                        const AttendOwn& attend_own) {
  using R = Real<T>;
  const Serial host;
  Partial<T> sum;
  Partial<T> arriving;
  Result<T> result;
  Tree tree(group);
  group.together([&] {
    Partial<T, typename B::Space> own = attend_own();
    sum = {move_to_host(backend, std::move(own.out)), move_to_host(backend, std::move(own.lse))};
    arriving = {unfilled<R>(host, sum.out.shape()), unfilled<R>(host, sum.lse.shape())};
    result = {unfilled<T>(host, sum.out.shape()), unfilled<R>(host, sum.lse.shape())};
    tree.reserve(sum);
  });

  Setback setback(group.communicator());
  tree.gather(sum, arriving, [&] { setback.attempt([&] { merge_into(host, sum, arriving); }); });
  if (group.rank() == 0) setback.attempt([&] { result = finish(host, spec, sum); });
  tree.spread(result);

  Result<T, typename B::Space> placed;
  setback.attempt([&] {
    if constexpr (std::same_as<typename B::Space, Host>) {
      placed = std::move(result);
    } else {
      placed = {to(backend, result.out), to(backend, result.lse)};
    }
  });
  setback.settle();
  return placed;
}

}  // namespace attn::detail::sharded
