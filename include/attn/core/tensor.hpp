#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/space.hpp"
#include "attn/core/view.hpp"

namespace attn {

namespace detail {
/// Asks for a tensor that its maker will fill whole.
struct Uninitialised {};
}  // namespace detail

/// Owns row-major memory in one space. Copies are deep.
template <class T, class MemorySpace = Host>
class Tensor {
  static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>,
                "attn::Tensor holds plain, non-const values");
  static constexpr bool kOnHost = std::same_as<MemorySpace, Host>;

 public:
  using Value = T;
  using Space = MemorySpace;

  /// No memory and no axes.
  Tensor() = default;

  /// Filled with zeros. A device's `space`, which is a backend's `space()`, names the stream that allocates,
  /// copies and frees the tensor.
  explicit Tensor(const Shape& shape, Space space = {}) : Tensor(shape, detail::Uninitialised{}, space) {
    if (size_ > 0) space_.zero(data(), bytes());
  }

  Tensor(const Shape& shape, detail::Uninitialised tag) requires kOnHost : Tensor(shape, tag, {}) {}

  Tensor(const Shape& shape, detail::Uninitialised /*tag*/, Space space)
      : space_(space), size_(detail::element_count(shape)) {
    view_ = {size_ > 0 ? static_cast<T*>(space_.allocate(bytes())) : nullptr, shape};
  }

  Tensor(const Tensor& other) : Tensor(other.shape(), detail::Uninitialised{}, other.space_) {
    if (size_ > 0) space_.copy(data(), other.data(), bytes());
  }

  Tensor(Tensor&& other) noexcept
      : space_(other.space_), size_(std::exchange(other.size_, 0)), view_(std::exchange(other.view_, {})) {}

  Tensor& operator=(Tensor other) noexcept {
    std::swap(space_, other.space_);
    std::swap(size_, other.size_);
    std::swap(view_, other.view_);
    return *this;
  }

  ~Tensor() { space_.release(data()); }

  T* data() { return view_.data(); }
  const T* data() const { return view_.data(); }
  int rank() const { return view_.rank(); }
  const Shape& shape() const { return view_.shape(); }
  std::int64_t extent(int axis) const { return view_.extent(axis); }
  std::int64_t size() const { return size_; }
  std::size_t bytes() const { return static_cast<std::size_t>(size_) * sizeof(T); }

  /// False for a default-constructed tensor.
  bool given() const { return view_.given(); }

  /// From now on this space copies and frees the tensor: on a device, another stream.
  void hand_over(Space space) { space_ = space; }

  View<T, Space> view() & { return view_; }
  View<const T, Space> view() const& { return view_; }
  void view() const&& = delete;

  template <std::integral... Index>
  T& operator()(Index... index) requires kOnHost {
    return view_(index...);
  }

  template <std::integral... Index>
  const T& operator()(Index... index) const requires kOnHost {
    return view_(index...);
  }

  T* begin() requires kOnHost { return data(); }
  T* end() requires kOnHost { return data() + size_; }
  const T* begin() const requires kOnHost { return data(); }
  const T* end() const requires kOnHost { return data() + size_; }

 private:
  Space space_;
  std::int64_t size_ = 0;
  View<T, Space> view_;
};

/// A `Tensor` or a `View`: what operations take as input.
template <class X>
concept TensorLike = requires(const X& tensor) {
  View<const typename X::Value, typename X::Space>(tensor);
};

/// A tensor of zeros in the backend's memory.
template <class T, class B>
Tensor<T, typename B::Space> zeros(const B& backend, const Shape& shape) {
  return Tensor<T, typename B::Space>(shape, backend.space());
}

namespace detail {

template <class T, class B>
Tensor<T, typename B::Space> unfilled(const B& backend, const Shape& shape) {
  return {shape, Uninitialised{}, backend.space()};
}

template <TensorLike X>
View<const typename X::Value, typename X::Space> read_only(const X& tensor) {
  return tensor;
}

}  // namespace detail
}  // namespace attn
