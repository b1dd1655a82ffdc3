// Error: dropout is for attend and backward
#include "attn/ops/prepare.hpp"

const attn::Tensor<float> x;
const auto call =
    attn::detail::prepare("top_k", attn::detail::HostLender{}, attn::spec().dropout({}), {}, x, x, x);
