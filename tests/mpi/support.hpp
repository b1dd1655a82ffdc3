#pragma once

#include <doctest/doctest.h>
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attn/mpi/all.hpp"
#include "conformance/specs.hpp"
#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

// Checks here go on after a failure: a rank that left a case early would leave the others waiting.

namespace mpi_test {

namespace mpi = attn::mpi;
using attn::Tensor;

/// Calls `use(group)` on the first `ranks` ranks.
template <class Use>
void on_ranks(int ranks, const Use& use) {
  const mpi::Group world;
  CAPTURE(ranks);
  CAPTURE(world.rank());
  REQUIRE(ranks <= world.size());
  MPI_Comm some = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() < ranks ? 0 : MPI_UNDEFINED, 0, &some);
  if (some == MPI_COMM_NULL) return;
  use(mpi::Group(some));
  MPI_Comm_free(&some);
}

/// Runs of 1 to 40 tokens, dealt at random. Of three ranks or more, the second gets none.
inline mpi::Shard uneven(std::int64_t tokens, const mpi::Group& group, int seed = 1) {
  mpi::Shard shard;
  for (std::int64_t first = 0; first < tokens;) {
    const auto count =
        std::min(tokens - first, 1 + static_cast<std::int64_t>(attn::detail::hash(seed, first) % 40));
    const auto drawn =
        static_cast<int>(attn::detail::hash(seed, first, 1) % static_cast<unsigned>(group.size()));
    if (group.rank() == (drawn == 1 && group.size() > 2 ? 0 : drawn)) shard.add({first, count});
    first += count;
  }
  return shard;
}

template <class T>
bool same_on_all_ranks(const mpi::Group& group, const Tensor<T>& own) {
  Tensor<T> first = own;
  MPI_Bcast(first.data(), static_cast<int>(first.bytes()), MPI_BYTE, 0, group.communicator());
  return same_bits(first, own);
}

/// Keeps every key, and lets a test on the host step into a kernel.
struct Hook {
  void (*call)(attn::Site) = nullptr;

  ATTN_HD bool operator()([[maybe_unused]] attn::Site site) const {
#if !defined(__CUDA_ARCH__)
    if (call != nullptr) call(site);
#endif
    return true;
  }
};

/// A whole sequence, and a spec that shows any wrong position, index or length, or a sink that counts twice.
struct Text {
  static constexpr std::int64_t kHeads = 4;

  std::int64_t queries;
  std::int64_t keys;
  AnyMask mask = {MaskKind::CausalSpeckle};
  Hook hook = {};
  Tensor<float> q = noise({2, kHeads, queries, 16}, 1);
  Tensor<float> k = noise({2, 2, keys, 16}, 2);
  Tensor<float> v = noise({2, 2, keys, 24}, 3);

  template <class B>
  auto spec(const B& backend, bool follows_length = true) const {
    namespace position = attn::position;
    Tensor<bool> kept({queries, keys});
    for (std::int64_t i = 0; i < kept.size(); ++i) kept.data()[i] = attn::detail::uniform(i) < 0.9F;
    const position::Rope rope({.dim = 12}, position::DynamicNtk{.factor = 2, .trained_length = 16});
    return attn::spec()
        .position(follows_length ? rope : rope.at_length(40), Tilt{})
        .score(attn::score::Bias(attn::to(backend, noise({kHeads, queries, keys}, 4, 0.5F))))
        .score(attn::score::Sinks{1.0, 0.0, -1.0, 2.0})
        .mask(mask)
        .mask(hook)
        .mask(attn::mask::Explicit(attn::to(backend, kept)));
  }

  /// One process's result, in double.
  Expected expected(const attn::Options<>& options = {}, bool follows_length = true) const {
    return expect(spec(attn::Reference{}, follows_length), widened(q), widened(k), widened(v), options);
  }
};

/// Holds some rows of a result to the accuracy rule.
template <class T, class Space>
void check_rows(const attn::Result<T, Space>& result, const Expected& whole, const mpi::Shard& rows) {
  const auto own = [&](const Tensor<double>& x) { return mpi::take(attn::Reference{}, rows, x); };
  const Tensor<double> out = widened(attn::to_host(result.out));
  const Tensor<double> exact = own(whole.exact.out);
  CHECK(out.shape() == exact.shape());
  if (out.shape() != exact.shape() || out.size() == 0) return;
  const Usage usage = tolerance_usage(out, exact, own(whole.spread), own(whole.q), whole.k, kRoundoff<T>);
  CHECK(usage.element <= 1);
  CHECK(usage.overall <= 1);
  double largest_lse = 1;
  for (const double x : whole.exact.lse)
    largest_lse = std::isinf(x) ? largest_lse : std::max(largest_lse, std::fabs(x));
  CHECK(max_gap(attn::to_host(result.lse), own(whole.exact.lse)) <= 16 * 0x1p-24 * largest_lse);
}

/// A copy of a shard's tokens in the backend's memory.
template <class B, class T>
auto shard_of(const B& backend, const mpi::Shard& shard, const Tensor<T>& whole) {
  const auto placed = attn::to(backend, whole);
  return mpi::take(backend, shard, placed);
}

template <class B>
auto prefill(const B& backend, const mpi::Group& group, const Text& text, const mpi::Shard& shard,
             const mpi::Options<typename B::Space>& options = {}) {
  return mpi::prefill(backend, group, text.spec(backend),
                      shard_of(backend, options.queries.value_or(shard), text.q),
                      shard_of(backend, shard, text.k), shard_of(backend, shard, text.v), shard, options);
}

}  // namespace mpi_test
