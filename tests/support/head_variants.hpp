#pragma once

// What the tests of head variants and of moving their caches share.

#include <doctest/doctest.h>

#include <cstdint>

#include "attn/attn.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace heads_test {

namespace position = attn::position;
namespace sel = attn::select;
using attn::ArgumentError;
using attn::ShapeError;
using attn::Tensor;
using attn::cache::Dense;
using attn::heads::Gqa;
using attn::heads::Mla;
using attn::heads::MlaForm;
using attn::heads::SharedKv;
using position::Rope;

inline constexpr attn::Reference kExact;
inline constexpr double kFloatRounding = 4e-6;
inline constexpr double kDoubleRounding = 1e-12;

inline auto causal(const Rope& rope = Rope{{.dim = 8}}) {
  return attn::spec().position(rope).mask(attn::mask::Causal{});
}

/// It has both an attention factor and a correction to MLA's scale.
inline Rope yarn() {
  return {{.dim = 8, .base = 100, .interleaved = true},
          position::Yarn{.factor = 4, .trained_length = 32, .mscale = 1.5, .mscale_all_dim = 0.5}};
}

inline Rope dynamic() {
  return {{.dim = 6, .base = 100}, position::DynamicNtk{.factor = 4, .trained_length = 8}};
}

template <class T = double>
Tensor<T> tokens(std::int64_t count, std::uint32_t seed = 7) {
  return noise<T>({2, count, kRandomLayerWidth}, seed);
}

inline Gqa unequal_dims() { return Gqa{{.heads = 4, .kv_heads = 2, .dim = 16, .value_dim = 5}}; }

template <class Check>
void for_each_variant(const Check& check) {
  check(unequal_dims());
  for (const bool rotated_values : {false, true}) {
    CAPTURE(rotated_values);
    check(small_shared_kv(rotated_values));
  }
  for (const MlaForm form : {MlaForm::Cheaper, MlaForm::Absorbed, MlaForm::Expanded}) {
    CAPTURE(form);
    check(small_mla(form));
  }
}

}  // namespace heads_test
