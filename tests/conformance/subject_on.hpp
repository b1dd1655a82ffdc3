#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "conformance/subject.hpp"

// Defines the subject. One file of a program includes this, after declaring `subject_backend()`.
// NOLINTBEGIN(misc-definitions-in-headers)

namespace subject {

using Space = decltype(subject_backend())::Space;

bool rounds_rotations() { return !std::same_as<Space, attn::Host>; }

/// Owns the backend's copies of one call's tensors.
class Stage {
 public:
  /// An absent view stays absent.
  template <class T>
  attn::View<const T, Space> operator()(attn::View<const T> host, Layout layout = Layout::Packed) {
    if (!host.given()) return {};
    const auto view = room<T>(host.shape(), layout);
    const auto packed = attn::to(subject_backend(), host);
    attn::detail::copy(subject_backend(), packed.view(), view);
    return view;
  }

  attn::Options<Space> operator()(const attn::Options<>& host) {
    return {host.q_start,
            host.k_start,
            (*this)(host.q_positions),
            (*this)(host.k_positions),
            (*this)(host.key_counts),
            host.length};
  }

  /// Ends where its allocation does, so that a sanitizer sees an overrun.
  template <class T>
  attn::View<T, Space> room(attn::Shape shape, Layout layout) {
    const std::int64_t skipped = layout == Layout::Misaligned ? 1 : 0;
    const std::int64_t bytes = (attn::detail::element_count(shape) + skipped) * std::int64_t{sizeof(T)};
    blocks_.push_back(attn::detail::unfilled<std::byte>(subject_backend(), {bytes}));
    T* const data = reinterpret_cast<T*>(blocks_.back().data()) + skipped;
    if (layout == Layout::Packed || layout == Layout::Misaligned) return {data, shape};
    const int axis = layout == Layout::TokenMajor ? 1 : 2;
    std::swap(shape[axis], shape[axis + 1]);
    return attn::View<T, Space>(data, shape).transposed(axis, axis + 1);
  }

 private:
  std::vector<attn::Tensor<std::byte, Space>> blocks_;
};

template <class T>
Outcome<T> run(const Recipe& recipe, const attn::Tensor<T>& q, Input<T> k, Input<T> v,
               const attn::Options<>& options) {
  const auto backend = subject_backend();
  Stage stage;
  const auto own_q = stage(q.view(), recipe.layout);
  const auto own_k = stage(k, recipe.layout);
  const auto own_v = stage(v, recipe.layout);
  const auto own_options = stage(options);
  const auto out = stage.room<T>({q.extent(0), q.extent(1), q.extent(2), v.extent(3)}, recipe.layout);
  const auto lse = stage.room<float>({q.extent(0), q.extent(1), q.extent(2)}, Layout::Packed);
  const auto with = [&](const auto& spec) -> Outcome<T> {
    attn::attend_into(backend, spec, own_q, own_k, own_v, {out, lse}, own_options);
    const auto mass = attn::key_mass(backend, spec, own_q, own_k, lse, own_options);
    return {attn::to_host(backend, out), attn::to_host(backend, lse), attn::to_host(backend, mass)};
  };
  if constexpr (!std::same_as<T, attn::f16>) {
    if (recipe.rotary > 0) return with(recipe.everything(q.extent(1)));
  }
  return with(recipe.with_sinks(recipe.masked(), q.extent(1)));
}

template <class T>
Outcome<T> run_in_parts(const Recipe& recipe, const attn::Tensor<T>& q, Input<T> k, Input<T> v,
                        std::int64_t split) {
  const auto backend = subject_backend();
  Stage stage;
  const auto own_q = stage(q.view());
  const auto own_k = stage(k);
  const auto own_v = stage(v);
  const auto spec = recipe.with_sinks(recipe.masked(), q.extent(1));
  const auto part = [&](std::int64_t first, std::int64_t end) {
    return attn::attend_partial(backend, spec, own_q, own_k.slice(2, first, end - first),
                                own_v.slice(2, first, end - first),
                                {.q_start = k.extent(2) - q.extent(2), .k_start = first});
  };
  const auto whole =
      attn::finish(backend, spec, attn::merge(backend, part(0, split), part(split, k.extent(2))));
  const auto mass = attn::key_mass(backend, spec, own_q, own_k, whole.lse);
  return {attn::to_host(backend, whole.out), attn::to_host(backend, whole.lse), attn::to_host(backend, mass)};
}

template <class Stored, class T>
Outcome<T> run(const AnyMask& mask, const attn::Tensor<T>& q, const Pages<Stored, T>& pages,
               const attn::Options<>& options) {
  const auto backend = subject_backend();
  Stage stage;
  const Pages<Stored, T, Space> source{stage(pages.rows),  stage(pages.scales), stage(pages.positions),
                                       stage(pages.table), stage(pages.counts), pages.page_size,
                                       pages.extents};
  const auto own_q = stage(q.view());
  const auto own_options = stage(options);
  const auto spec = attn::spec().mask(mask);
  const auto result = attn::attend(backend, spec, own_q, source, own_options);
  const auto mass = attn::key_mass(backend, spec, own_q, source, result.lse, own_options);
  return {attn::to_host(backend, result.out), attn::to_host(backend, result.lse),
          attn::to_host(backend, mass)};
}

template <class T>
training::Trained<T> train(const Recipe& recipe, const training::Policies& policies,
                           const training::Step<T>& step, const attn::Options<>& options) {
  const auto backend = subject_backend();
  const std::int64_t heads = step.q.extent(1);
  Stage stage;
  const auto q = stage(step.q.view(), recipe.layout);
  const auto k = stage(step.k.view(), recipe.layout);
  const auto v = stage(step.v.view(), recipe.layout);
  const attn::ResultView<T, Space> grad{stage(step.grad_out.view(), recipe.layout),
                                        stage(step.grad_lse.view())};
  const auto own_options = stage(options);
  // Whatever `backward` leaves unwritten stays NaN.
  const auto spoiled = [&]<class Number>(Number nan, const attn::Shape& shape,
                                         Layout layout = Layout::Packed) {
    attn::Tensor<Number> nans(shape);
    std::fill(nans.begin(), nans.end(), nan);
    const auto view = stage(std::as_const(nans).view(), layout);
    return attn::View<Number, Space>(const_cast<Number*>(view.data()), view.shape(), view.strides());
  };
  const attn::GradientOutputs<T, Space> grads{spoiled(T(NAN), q.shape(), recipe.layout),
                                              spoiled(T(NAN), k.shape(), recipe.layout),
                                              spoiled(T(NAN), v.shape(), recipe.layout),
                                              spoiled(NAN, policies.bias.shape()),
                                              spoiled(NAN, policies.t5_table.shape()),
                                              spoiled(NAN, recipe.sink ? attn::Shape{heads} : attn::Shape{})};
  const auto with = [&](const auto& spec) -> training::Trained<T> {
    const auto result = attn::attend(backend, spec, q, k, v, own_options);
    attn::backward_into(backend, spec, q, k, v, result, grad, grads, own_options);
    const auto host = [&](const auto& x) { return attn::to_host(backend, x); };
    return {host(result.out),
            {host(grads.q), host(grads.k), host(grads.v), host(grads.bias), host(grads.t5_table),
             host(grads.sinks)}};
  };
  // Every form is several kernels to compile, so each 16-bit type takes one of the two.
  if constexpr (std::same_as<T, attn::bf16>) {
    return with(policies.spec(backend, recipe, heads));
  } else {
    if constexpr (std::same_as<T, float>) {
      if (policies.any()) return with(policies.spec(backend, recipe, heads));
    }
    return with(recipe.with_sinks(recipe.masked(), heads));
  }
}

template <class T>
attn::Tensor<T> multiply(const attn::Tensor<T>& x, const attn::Tensor<T>& w) {
  Stage stage;
  const auto y = stage.room<T>({x.extent(0), w.extent(0)}, Layout::Packed);
  subject_backend().matmul(stage(x.view()), stage(w.view()), y);
  return attn::to_host(subject_backend(), y);
}

attn::Tensor<std::int32_t> top_k(attn::View<const float> scores, std::int64_t budget,
                                 attn::select::Protected safe) {
  Stage stage;
  return attn::to_host(
      subject_backend(),
      attn::select::top_k(subject_backend(), stage(scores, Layout::TokenMajor), budget, safe));
}

using attn::bf16;
using attn::f16;
using attn::Options;
using attn::Tensor;
using training::Policies;
using training::Step;
using training::Trained;

template Outcome<float> run(const Recipe&, const Tensor<float>&, Input<float>, Input<float>,
                            const Options<>&);
template Outcome<bf16> run(const Recipe&, const Tensor<bf16>&, Input<bf16>, Input<bf16>, const Options<>&);
template Outcome<f16> run(const Recipe&, const Tensor<f16>&, Input<f16>, Input<f16>, const Options<>&);
template Outcome<float> run_in_parts(const Recipe&, const Tensor<float>&, Input<float>, Input<float>,
                                     std::int64_t);
template Outcome<bf16> run_in_parts(const Recipe&, const Tensor<bf16>&, Input<bf16>, Input<bf16>,
                                    std::int64_t);
template Outcome<float> run(const AnyMask&, const Tensor<float>&, const Pages<std::int8_t, float>&,
                            const Options<>&);
template Outcome<bf16> run(const AnyMask&, const Tensor<bf16>&, const Pages<std::int8_t, bf16>&,
                           const Options<>&);
template Outcome<bf16> run(const AnyMask&, const Tensor<bf16>&, const Pages<bf16, bf16>&, const Options<>&);
template Trained<float> train(const Recipe&, const Policies&, const Step<float>&, const Options<>&);
template Trained<bf16> train(const Recipe&, const Policies&, const Step<bf16>&, const Options<>&);
template Trained<f16> train(const Recipe&, const Policies&, const Step<f16>&, const Options<>&);
template Tensor<float> multiply(const Tensor<float>&, const Tensor<float>&);
template Tensor<bf16> multiply(const Tensor<bf16>&, const Tensor<bf16>&);
template Tensor<f16> multiply(const Tensor<f16>&, const Tensor<f16>&);

}  // namespace subject
// NOLINTEND(misc-definitions-in-headers)
