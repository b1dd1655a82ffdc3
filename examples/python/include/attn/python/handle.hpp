#pragma once

#include <nanobind/nanobind.h>

#include <cstring>
#include <string>
#include <typeinfo>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/cpu/simd.hpp"

// C++ values cross Python in capsules. Unlike nanobind's classes, those also pass between modules that were
// built with different versions of nanobind.

namespace attn::python::detail {

/// Tiles have other shapes under other instruction sets and versions, so the name includes both.
template <class T>
const char* handle_name() {
  static const std::string name = attn::detail::join(
      typeid(T).name(), " of attn " ATTN_PYTHON_VERSION " for ", attn::detail::cpu::kIsa.name);
  return name.c_str();
}

template <class T>
nanobind::capsule to_handle(T value) {
  return {new T(std::move(value)), handle_name<T>(),
          [](void* held) noexcept { delete static_cast<T*>(held); }};
}

template <class T>
const T& from_handle(const nanobind::capsule& handle) {
  const char* const name = handle.name() == nullptr ? "a capsule without a name" : handle.name();
  if (std::strcmp(name, handle_name<T>()) != 0) {
    const std::string message = attn::detail::join("got ", name, "; expected ", handle_name<T>(),
                                                   ". Build your module again, against this attn");
    throw nanobind::type_error(message.c_str());
  }
  return *static_cast<const T*>(handle.data());
}

}  // namespace attn::python::detail
