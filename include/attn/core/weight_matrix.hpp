#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

/// Weights that act as `T`, made from a `Tensor<T>`. Those that act as `float` may also be made from a tensor
/// of `bf16` or `f16`, and then stay so in memory: products widen them as they read them, which is exact.
template <Element T, class Space = Host>
class WeightMatrix {
  static constexpr bool kMayBeNarrow = std::same_as<T, float>;

 public:
  /// Absent.
  WeightMatrix() = default;

  WeightMatrix(Tensor<T, Space> weights) : own_(std::move(weights)) {}
  WeightMatrix(Tensor<bf16, Space> weights) requires kMayBeNarrow : bf16_(std::move(weights)) {}
  WeightMatrix(Tensor<f16, Space> weights) requires kMayBeNarrow : f16_(std::move(weights)) {}

  /// Returns `use(tensor)`, for the tensor that it was made from.
  template <class Use>
  decltype(auto) visit(const Use& use) const {
    if constexpr (kMayBeNarrow) {
      if (bf16_.given()) return use(bf16_);
      if (f16_.given()) return use(f16_);
    }
    return use(own_);
  }

  /// That tensor, which must hold `Stored`.
  template <Element Stored = T>
  const Tensor<Stored, Space>& tensor() const {
    return visit([]<class Held>(const Tensor<Held, Space>& held) -> const Tensor<Stored, Space>& {
      if constexpr (std::same_as<Held, Stored>) {
        return held;
      } else {
        detail::fail<ArgumentError>("WeightMatrix::tensor: the weights are held as ", name<Held>(),
                                    "; expected ", name<Stored>(), ". Use visit for weights of any type");
      }
    });
  }

  bool given() const { return shape().rank() > 0; }
  const Shape& shape() const {
    return bf16_.given() ? bf16_.shape() : (f16_.given() ? f16_.shape() : own_.shape());
  }
  std::int64_t extent(int axis) const { return shape()[axis]; }
  std::int64_t size() const { return own_.size() + bf16_.size() + f16_.size(); }
  std::size_t bytes() const { return own_.bytes() + bf16_.bytes() + f16_.bytes(); }

 private:
  template <class E>
  static const char* name() {
    if (std::same_as<E, bf16>) return "bf16";
    if (std::same_as<E, f16>) return "f16";
    return std::same_as<E, float> ? "float" : "double";
  }

  // At most one is given.
  Tensor<T, Space> own_;
  Tensor<bf16, Space> bf16_;
  Tensor<f16, Space> f16_;
};

}  // namespace attn
