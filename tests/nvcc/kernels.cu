// The kernels that `attend` picks for head sizes 64 and 128, and no others, so that this compiles quickly.
// They are prefill and decode at both sizes for each of the four calls below, and the two
// main kernels of `backward` at size 128. gradient_kernels.cu has the others.

#include <attn/cuda.hpp>

namespace gpu = attn::detail::gpu;

struct EveryThirdKey {
  ATTN_HD bool operator()(attn::Site s) const { return (s.q_pos - s.k_pos) % 3 == 0; }
};

/// With `classify`, so that the code that skips tiles is there too.
struct PrefixThenCausal {
  int prefix;

  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos < prefix || s.k_pos <= s.q_pos; }
  ATTN_HD attn::Coverage classify(const attn::TileBounds& tile) const {
    return tile.k_pos.min < prefix ? attn::Coverage::Partial : attn::mask::Causal::classify(tile);
  }
};

template <class T, class Spec, class... Keys>
const void* kernel_for(const Spec& spec, attn::View<const T, attn::Device> q, const Keys&... keys) {
  auto call = attn::detail::prepare("attend", attn::detail::lender(attn::Cuda{}), spec, {}, q, keys...);
  using Call = decltype(call);
  return gpu::with_attend_tiling<T, gpu::kHasModifiers<Call>>(call.problem, [](auto tiles) -> const void* {
    using Tiles = decltype(tiles);
    if constexpr (Tiles::kDim == 64 || Tiles::kDim == 128) {
      return reinterpret_cast<const void*>(&gpu::entry<gpu::AttendKernel<Tiles, Call>>);
    } else {
      return nullptr;
    }
  });
}

const void* masked(attn::View<const attn::bf16, attn::Device> x) {
  return kernel_for(attn::spec().mask(EveryThirdKey{}), x, x, x);
}

const void* masked(attn::View<const attn::f16, attn::Device> x) {
  return kernel_for(attn::spec().mask(PrefixThenCausal{16}), x, x, x);
}

// Pages have the source type of every cache that is not quantised.
using DevicePages = attn::Pages<attn::bf16, attn::Device>;

const void* cached(attn::View<const attn::bf16, attn::Device> q, const DevicePages& pages) {
  return kernel_for(attn::spec().position(attn::position::Rope{{.dim = 64}}).mask(attn::mask::Causal{}), q,
                    pages);
}

const void* modified(attn::View<const attn::bf16, attn::Device> q, const DevicePages& pages) {
  return kernel_for(attn::spec()
                        .mask(PrefixThenCausal{16})
                        .position(attn::position::Rope{{.dim = 64}}, attn::position::Alibi{8})
                        .score(attn::score::SoftCap{50}),
                    q, pages);
}

const void* differentiated(attn::View<const attn::bf16, attn::Device> x, bool by_keys) {
  auto call = attn::detail::prepare("backward", attn::detail::lender(attn::Cuda{}),
                                    attn::spec().mask(attn::mask::Causal{}), {}, x, x, x);
  using Call = decltype(call);
  return gpu::with_gradient_tiling<attn::bf16>(call.problem, [by_keys](auto tiles) -> const void* {
    using Tiles = decltype(tiles);
    if constexpr (Tiles::kDim == 128) {
      if (by_keys) return reinterpret_cast<const void*>(&gpu::entry<gpu::KeyGradientKernel<Tiles, Call>>);
      return reinterpret_cast<const void*>(&gpu::entry<gpu::QueryGradientKernel<Tiles, Call>>);
    } else {
      return nullptr;
    }
  });
}
