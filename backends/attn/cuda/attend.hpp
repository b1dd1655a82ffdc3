#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/transfer.hpp"
#include "attn/cuda/attend_kernel.hpp"
#include "attn/cuda/join_kernel.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/mass_kernel.hpp"
#include "attn/cuda/tiling.hpp"

// The host's side of `attend` and `key_mass`: scratch memory and launches. It reads no device memory.

namespace attn::detail::gpu {

template <class C>
inline constexpr bool kHasModifiers = !decltype(C::modifiers)::kNone;

inline bool has_queries(const Problem& p) { return p.batch > 0 && p.queries > 0; }

/// Room for rotated queries and keys. They are rotated ahead of the loop, since each is read by many blocks
/// and an angle in double costs far more than a product on tensor cores.
template <class C, class T = typename C::Value>
class Rotated {
 public:
  Rotated(const C& call, Arena& arena) {
    const Problem& p = call.problem;
    if (!Inputs<C>::kMayRotate) return;
    const auto take = [&arena](const Shape& shape) {
      return View<T, Device>(arena.take<T>(element_count(shape)), shape);
    };
    if (call.rotation.pairing().dim > 0) queries_ = take(call.q.shape());
    if (call.rotate_keys) keys_ = take({p.batch, p.kv_heads, p.keys, p.dim});
  }

  Inputs<C> fill([[maybe_unused]] const Queue& queue, const C& call) const {
    Inputs<C> inputs{call, keys_};
    if constexpr (Inputs<C>::kMayRotate) {
      if (keys_.given()) rotate_keys_into(queue, call, keys_);
      if (queries_.given()) {
        rotate_queries_into(queue, call, queries_);
        inputs.call.q = queries_;
      }
    }
    return inputs;
  }

 private:
  View<T, Device> queries_;
  View<T, Device> keys_;
};

/// How one call of `attend` is cut up, and its scratch memory, laid out in `block` or only measured.
template <class C>
struct AttendPlan {
  Folding folding;
  Splitting splitting;
  Arena arena;
  Rotated<C> rotated;
  Parts parts;

  AttendPlan(const C& call, std::byte* block) : AttendPlan(call, block, block_rows(call.problem)) {}

 private:
  AttendPlan(const C& call, std::byte* block, int rows_per_block)
      : folding(call.problem, rows_per_block),
        splitting(call.problem, folding, rows_per_block),
        arena(block),
        rotated(call, arena) {
    const Problem& p = call.problem;
    parts.count = splitting.parts(static_cast<std::int32_t>(p.keys));
    if (parts.count == 1) return;
    const std::int64_t slots = p.batch * p.heads * p.queries * parts.count;
    parts.values = arena.take<float>(slots * p.value_dim);
    parts.denominators = arena.take<Denominator>(slots);
  }

  static int block_rows(const Problem& p) {
    return with_attend_tiling<typename C::Value, kHasModifiers<C>>(
        p, [](auto tiles) { return int{decltype(tiles)::kRows}; });
  }
};

/// It serves `key_mass` too, which needs only the rotated copies.
template <class C>
std::int64_t scratch_bytes(const C& call) {
  return has_queries(call.problem) ? AttendPlan<C>(call, nullptr).arena.used() : 0;
}

template <class C, class Out>
void attend(const Queue& queue, const C& call, View<Out, Device> out, View<float, Device> lse,
            Workspace<Device> workspace) {
  if (!has_queries(call.problem)) return;
  const Scratch<Device> scratch(scratch_bytes(call), workspace, queue.device);
  const AttendPlan<C> plan(call, scratch.data());
  const Inputs<C> inputs = plan.rotated.fill(queue, call);
  Destination<typename C::Value> destination{.lse = lse, .parts = plan.parts, .sinks = call.sinks};
  if constexpr (std::same_as<Out, float>) {
    destination.wide_out = out;
  } else {
    destination.out = out;
  }
  with_attend_tiling<typename C::Value, kHasModifiers<C>>(call.problem, [&](auto tiles) {
    const AttendKernel<decltype(tiles), C> kernel{
        inputs, destination, Scaling::of(call.scale, kHasModifiers<C>), plan.folding, plan.splitting};
    launch("attend", queue.device, kernel.blocks(), kernel);
  });
  if (plan.parts.count == 1) return;
  const JoinKernel<Out> join{plan.parts, call.sinks, out, lse,
                             plan.splitting.most() > 16 ? JoinKernel<Out>::kMostWarps : 1};
  launch("attend", queue.device, join.blocks(), join, join.warps * kWarp);
}

struct ClearMass {
  View<float, Device> mass;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, mass.extent(1), mass.extent(2));
    *mass.at(at.batch, at.head, at.token) = 0;
  }
};

template <class C>
void key_mass(const Queue& queue, const C& call, View<const float, Device> lse, View<float, Device> mass,
              Workspace<Device> workspace) {
  if (!has_queries(call.problem)) return queue.for_each(mass.size(), 1, ClearMass{mass});
  with_mass_tiling<typename C::Value>(call.problem, [&](auto tiles) {
    using Tiles = decltype(tiles);
    const Folding folding(call.problem, Tiles::kRows);
    if (folding.blocks() > INT32_MAX)
      fail<ShapeError>("Cuda: q is ", call.q.shape(), "; expected fewer rows");
    Arena measure;
    const Rotated<C> measured(call, measure);
    const Scratch<Device> scratch(measure.used(), workspace, queue.device);
    Arena arena(scratch.data());
    const MassKernel<Tiles, C> kernel{Rotated<C>(call, arena).fill(queue, call), lse, mass,
                                      Scaling::of(call.scale, kHasModifiers<C>), folding};
    launch("key_mass", queue.device, kernel.blocks(), kernel);
  });
}

}  // namespace attn::detail::gpu
