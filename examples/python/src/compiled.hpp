#pragma once

#include <cstddef>
#include <cstdint>

#include "any_spec.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/call.hpp"
#include "attn/core/dropout.hpp"
#include "attn/core/gradient_job.hpp"
#include "attn/cpu/cpu.hpp"
#include "modify_tile.hpp"

namespace attn::python::detail {

template <class Source>
using CallOver = attn::detail::Call<Source, AnyRotationView, AnyMaskView, AnyModifiers>;

template <class T>
using DenseCall = CallOver<attn::detail::DenseSource<T, Host>>;

/// All the kernels of one element type, each compiled once, in kernels_*.cpp. `double` has the reference's.
template <class T>
struct Kernels {
  using Call = attn::detail::DroppingCall<DenseCall<T>>;

  static void attend(const Cpu& cpu, const Call& call, View<T> out, View<Real<T>> lse);
  static void key_mass(const Cpu& cpu, const DenseCall<T>& call, View<const Real<T>> lse, View<Real<T>> mass);
  static std::int64_t backward_bytes(const Cpu& cpu, const Call& call);
  static void backward(const Cpu& cpu, const Call& call, const attn::detail::GradientJob<T, Host>& job,
                       std::byte* scratch);
};

void matmul(const Cpu& cpu, View<const float> x, View<const float> w, View<float> y);
void matmul(const Cpu& cpu, View<const double> x, View<const double> w, View<double> y);

/// The backend of every operation here: `Cpu`, with its kernels out of line.
class Compiled : public Cpu {
  using Workspace = attn::detail::Workspace<Host>;

 public:
  explicit Compiled(const Cpu& cpu) : Cpu(cpu) {}

  template <class C, class T>
  void attend(const C& call, View<T> out, View<Real<T>> lse, Workspace /*workspace*/) const {
    Kernels<T>::attend(*this, as_compiled(call), out, lse);
  }

  template <class C, class R>
  void key_mass(const C& call, View<const R> lse, View<R> mass, Workspace /*workspace*/) const {
    Kernels<typename C::Value>::key_mass(*this, as_compiled(call), lse, mass);
  }

  template <class C>
  std::int64_t backward_bytes(const C& call) const {
    return Kernels<typename C::Value>::backward_bytes(*this, call);
  }

  template <class C, class T>
  void backward(const C& call, const attn::detail::GradientJob<T, Host>& job, std::byte* scratch) const {
    Kernels<T>::backward(*this, call, job, scratch);
  }

  template <class T, class W>
  void matmul(View<const T> x, View<const W> w, View<T> y) const {
    const Tensor<T> widened = cast<T>(*this, w);
    detail::matmul(*this, x, widened.view(), y);
  }

 private:
  template <class C>
  static const auto& as_compiled(const attn::detail::DroppingCall<C>& call) {
    return call;
  }

  template <class T>
  static typename Kernels<T>::Call as_compiled(const DenseCall<T>& call) {
    return {call, {}};
  }

  /// Selection sees tokens as a cache's. Ours came from plain tensors, so they still lie as those do.
  template <class T>
  static typename Kernels<T>::Call as_compiled(const CallOver<attn::detail::CacheSource<T, Host>>& call) {
    const auto& held = call.source;
    const std::int64_t keys = held.counts.table.given() ? held.extents.keys : held.counts.added;
    const attn::detail::DenseSource<T, Host> source{held.rows.keys.slice(2, 0, keys),
                                                    held.rows.values.slice(2, 0, keys), held.positions,
                                                    held.counts.table};
    return {{call, source, call.rotation, call.mask, call.modifiers}, {}};
  }
};

}  // namespace attn::python::detail
