#include "kernels.hpp"

template struct attn::python::detail::Kernels<float>;

void attn::python::detail::matmul(const Cpu& cpu, View<const float> x, View<const float> w, View<float> y) {
  cpu.matmul(x, w, y);
}
