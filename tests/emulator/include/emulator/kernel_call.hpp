#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace emulator::detail {

using KernelAddress = void (*)();

/// A kernel and a copy of its arguments. Cheaper to instantiate than a std::function.
struct KernelCall {
  KernelAddress kernel = nullptr;
  void* closure = nullptr;
  void (*run)(const void* closure) = nullptr;
  void (*destroy)(void* closure) = nullptr;
  std::size_t parameter_bytes = 0;
  std::vector<std::uintptr_t> words{};  ///< Whatever in the arguments could be a pointer.

  template <class T>
  void add_parameter(T value) {
    parameter_bytes = (parameter_bytes + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(value);
    // Padding may hold stale pointers, so a type is searched only if it has none or it can be cleared.
#if __has_builtin(__builtin_clear_padding)
    if constexpr (std::is_trivially_copyable_v<T>) {
      __builtin_clear_padding(&value);
      add_words(&value, sizeof(value));
    }
#else
    if constexpr (std::has_unique_object_representations_v<T>) add_words(&value, sizeof(value));
#endif
  }

  void add_words(const void* object, std::size_t bytes);
};

template <class... Parameters>
KernelCall bind_kernel(void (*kernel)(Parameters...), std::type_identity_t<Parameters>... arguments) {
  const auto closure = [=] { kernel(arguments...); };
  using Closure = std::remove_const_t<decltype(closure)>;
  KernelCall call{.kernel = reinterpret_cast<KernelAddress>(kernel),
                  .closure = new Closure(closure),
                  .run = [](const void* self) { (*static_cast<const Closure*>(self))(); },
                  .destroy = [](void* self) { delete static_cast<Closure*>(self); }};
  (call.add_parameter(arguments), ...);
  return call;
}

}  // namespace emulator::detail
