#pragma once

#include <any>
#include <cstdint>
#include <functional>

#include "attn/lab/angle_table.hpp"
#include "attn/lab/any_layer.hpp"

// Eviction is a template on both the scorer and the spec. Here one type stands in for every spec, so that a
// scorer compiles once, and attention's kernels not at all.

namespace attn::lab::detail {

/// A layer's rotation, which binds to an `AngleTable`.
struct ErasedRotation {
  std::function<std::uint64_t(std::int32_t last)> print;
  std::function<std::any(const Problem&)> tabulate;

  template <class B>
  auto bind(const B& /*backend*/, const Problem& problem) const {
    return std::any_cast<AngleTable<typename B::Space>>(tabulate(problem));
  }
};

/// Serves one `select::evict` of one layer's cache.
template <Backend B>
class SpecForEviction {
  using Space = typename B::Space;
  using Cache = DenseCache<float, Space>;
  using Queries = View<const float, Space>;

 public:
  struct Parts {
    ErasedRotation rotation;
  };

  SpecForEviction(const AnyLayer<B>& layer, const Cache& cache)
      : layer_(layer),
        parts_{{[&layer](std::int32_t last) { return layer.fingerprint(last); },
                [this, &cache](const Problem& problem) {
                  return std::any(layer_.angles(cache, problem, angles_));
                }}} {}

  SpecForEviction(const SpecForEviction&) = delete;
  SpecForEviction& operator=(const SpecForEviction&) = delete;

  const Parts& parts() const { return parts_; }

  // Eviction finds these two in place of the operations, when a scorer needs recent mass.

  friend Result<float, Space> attend(const B& /*backend*/, const SpecForEviction& spec, const Queries& q,
                                     const Cache& cache) {
    return spec.layer_.attend(q, cache);
  }

  friend Tensor<float, Space> key_mass(const B& /*backend*/, const SpecForEviction& spec, const Queries& q,
                                       const Cache& cache, const Tensor<float, Space>& lse) {
    return spec.layer_.key_mass(q, cache, lse);
  }

 private:
  const AnyLayer<B>& layer_;
  mutable Tensor<double, Space> angles_;
  Parts parts_;
};

}  // namespace attn::lab::detail

namespace attn::detail {

/// A cache knows the rotation that filled it, not the stand-in.
template <>
inline std::uint64_t fingerprint(const lab::detail::ErasedRotation& rotation, std::int32_t last) {
  return rotation.print(last);
}

}  // namespace attn::detail
