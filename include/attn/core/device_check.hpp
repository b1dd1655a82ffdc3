#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/site.hpp"
#include "attn/core/space.hpp"

// A function without ATTN_HD that a kernel reaches through an ATTN_HD one is dropped from the kernel. nvcc's
// diagnostic for that is silenced in system headers, as an installed copy of this library is. A direct call
// from a kernel is an error anywhere, so each of a user's types is also called from one that never runs.

namespace attn::detail {

/// What kernels call on a type.
enum class Role : std::uint8_t { Callable, Mask, Rotation, Source };

#if defined(__CUDACC__)
template <Role Kind, class P, class... Arguments>
__global__ void needs_attn_hd(const P* policy, const Arguments*... arguments) {
  if constexpr (Kind == Role::Rotation) {
    static_cast<void>(policy->pairing());
    if constexpr (requires { policy->angle(0, 0); }) {
      static_cast<void>(policy->angle(0, 0));
    } else {
      static_cast<void>(policy->angle(0, RotarySite{}));
    }
    if constexpr (requires { policy->attention_factor(); }) static_cast<void>(policy->attention_factor());
  } else if constexpr (Kind == Role::Source) {
    static_cast<void>(policy->count(*arguments...));
    static_cast<void>(policy->position(*arguments..., 0));
    static_cast<void>(policy->key(*arguments..., 0, 0));
    static_cast<void>(policy->value(*arguments..., 0, 0));
    if constexpr (requires { policy->end_position(*arguments...); }) {
      static_cast<void>(policy->end_position(*arguments...));
    }
    if constexpr (requires { policy->position_range(*arguments..., Range{}); }) {
      static_cast<void>(policy->position_range(*arguments..., Range{}));
    }
  } else {
    static_cast<void>((*policy)(*arguments...));
    if constexpr (Kind == Role::Mask && requires { policy->classify(TileBounds{}); }) {
      static_cast<void>(policy->classify(TileBounds{}));
    }
  }
}
#endif

template <class Space, Role Kind, class P, class... Arguments>
void check_device_code() {
#if defined(__CUDACC__)
  if constexpr (!std::same_as<Space, Host>) static_cast<void>(&needs_attn_hd<Kind, P, Arguments...>);
#endif
}

}  // namespace attn::detail
