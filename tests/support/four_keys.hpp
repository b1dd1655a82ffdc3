#pragma once

#include "attn/attn.hpp"
#include "support/tensors.hpp"

namespace four_keys {

/// One query and four keys, whose plain output is 2.48744.
struct FourKeys {
  attn::Tensor<float> q = tensor({1, 1, 1, 2}, {1, 2});
  attn::Tensor<float> k = tensor({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0});
  attn::Tensor<float> v = tensor({1, 1, 4, 1}, {1, 2, 3, 4});

  template <class S>
  attn::Result<float> attend(const S& spec) const {
    return attn::attend(attn::Reference{}, spec, q, k, v);
  }
};

}  // namespace four_keys
