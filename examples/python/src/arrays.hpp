#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/tensor.hpp"

namespace attn::python::detail {

namespace nb = nanobind;

/// Borrowed, whatever its strides. The Python layer has checked its device and type, with better messages.
using Array = nb::ndarray<nb::ro>;
using MaybeArray = std::optional<Array>;

template <class T>
nb::dlpack::dtype dtype_of() {
  using Code = nb::dlpack::dtype_code;
  if constexpr (std::same_as<T, bf16> || std::same_as<T, f16>) {
    return {static_cast<std::uint8_t>(std::same_as<T, bf16> ? Code::Bfloat : Code::Float), 16, 1};
  } else {
    return nb::dtype<T>();
  }
}

/// `T` is const unless the Python layer has just allocated the array for a result.
template <class T>
View<T> view_of(const Array& array) {
  if (array.dtype() != dtype_of<std::remove_const_t<T>>() || array.device_type() != nb::device::cpu::value)
    throw nb::type_error("an array has another element type or device than expected");
  Shape shape;
  Shape strides;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.push_back(static_cast<std::int64_t>(array.shape(axis)));
    strides.push_back(array.stride(axis));
  }
  return {static_cast<T*>(const_cast<void*>(array.data())), shape, strides};
}

template <class T>
View<T> view_of(const MaybeArray& array) {
  return array ? view_of<T>(*array) : View<T>();
}

/// Returns `use(T{})` for the array's element type.
template <class Use>
auto with_element(const Array& array, const Use& use) {
  if (array.dtype() == dtype_of<bf16>()) return use(bf16{});
  if (array.dtype() == dtype_of<f16>()) return use(f16{});
  if (array.dtype() == dtype_of<double>()) return use(double{});
  return use(float{});
}

/// The same for an array of `float` or `double`.
template <class Use>
auto with_real(const Array& array, const Use& use) {
  return array.dtype() == dtype_of<double>() ? use(double{}) : use(float{});
}

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

/// NumPy takes over the memory. It has no bf16, which goes as int16.
template <class T>
nb::object to_numpy(Tensor<T> tensor) {
  using Shown = std::conditional_t<std::same_as<T, bf16>, std::int16_t, T>;
  std::size_t shape[kMaxRank] = {};
  for (int axis = 0; axis < tensor.rank(); ++axis)
    shape[axis] = static_cast<std::size_t>(tensor.extent(axis));
  auto* const kept = new Tensor<T>(std::move(tensor));
  const nb::capsule owner(kept, [](void* held) noexcept { delete static_cast<Tensor<T>*>(held); });
  return nb::cast(nb::ndarray<nb::numpy>(kept->data(), static_cast<std::size_t>(kept->rank()), shape, owner,
                                         nullptr, dtype_of<Shown>()));
}

}  // namespace attn::python::detail
