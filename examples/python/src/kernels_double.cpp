#include "attn/reference/reference.hpp"
#include "kernels.hpp"

template struct attn::python::detail::Kernels<double>;

void attn::python::detail::matmul(const Cpu& /*cpu*/, View<const double> x, View<const double> w,
                                  View<double> y) {
  Reference{}.matmul(x, w, y);
}
