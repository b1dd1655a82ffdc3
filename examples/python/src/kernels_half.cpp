#include "kernels.hpp"

template struct attn::python::detail::Kernels<attn::bf16>;
template struct attn::python::detail::Kernels<attn::f16>;
