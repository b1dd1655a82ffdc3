#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "compiled.hpp"

// The definitions of `Kernels`, for the files that instantiate them.

namespace attn {
struct Reference;
}  // namespace attn

namespace attn::python::detail {

template <class T>
auto backend_for([[maybe_unused]] const Cpu& cpu) {
  if constexpr (std::same_as<T, double>) {
    return std::conditional_t<std::same_as<T, double>, Reference, Cpu>{};
  } else {
    return cpu;
  }
}

template <class T>
void Kernels<T>::attend(const Cpu& cpu, const Call& call, View<T> out, View<Real<T>> lse) {
  // Only a call without dropout has the kernel for decoding.
  if (call.dropout.drops()) return backend_for<T>(cpu).attend(call, out, lse, {});
  backend_for<T>(cpu).attend(static_cast<const DenseCall<T>&>(call), out, lse, {});
}

template <class T>
void Kernels<T>::key_mass(const Cpu& cpu, const DenseCall<T>& call, View<const Real<T>> lse,
                          View<Real<T>> mass) {
  backend_for<T>(cpu).key_mass(call, lse, mass, {});
}

template <class T>
std::int64_t Kernels<T>::backward_bytes(const Cpu& cpu, const Call& call) {
  return backend_for<T>(cpu).backward_bytes(call);
}

template <class T>
void Kernels<T>::backward(const Cpu& cpu, const Call& call, const attn::detail::GradientJob<T, Host>& job,
                          std::byte* scratch) {
  backend_for<T>(cpu).backward(call, job, scratch);
}

}  // namespace attn::python::detail
