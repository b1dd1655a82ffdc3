#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/library.hpp"
#include "conformance/pages.hpp"
#include "conformance/specs.hpp"
#include "conformance/training.hpp"

// The backend under test, from host tensors to host tensors. The suite is compiled once, and linked with each
// backend's definitions, which subject_on.hpp makes. So nvcc never sees the reference, nor the suite a
// kernel.

namespace subject {

template <class T>
struct Outcome {
  attn::Tensor<T> out;
  attn::Tensor<float> lse;
  attn::Tensor<float> mass;
};

template <class T>
using Input = std::type_identity_t<attn::View<const T>>;

/// Whether rotated queries and keys are rounded to their element type, as tensor cores need.
bool rounds_rotations();

/// fp16 takes no recipe with `rotary`.
template <class T>
Outcome<T> run(const Recipe& recipe, const attn::Tensor<T>& q, Input<T> k, Input<T> v,
               const attn::Options<>& options = {});

/// Attends to the keys before `split` and to the others apart, and merges. For float and bf16, without
/// `rotary`.
template <class T>
Outcome<T> run_in_parts(const Recipe& recipe, const attn::Tensor<T>& q, Input<T> k, Input<T> v,
                        std::int64_t split);

/// For INT8 pages under float or bf16, and for bf16 pages.
template <class Stored, class T>
Outcome<T> run(const AnyMask& mask, const attn::Tensor<T>& q, const Pages<Stored, T>& pages,
               const attn::Options<>& options);

/// `attend`, then `backward`. It reads all of the recipe but `rotary`. fp16 takes no policies.
template <class T>
training::Trained<T> train(const Recipe& recipe, const training::Policies& policies,
                           const training::Step<T>& step, const attn::Options<>& options = {});

/// x w^T.
template <class T>
attn::Tensor<T> multiply(const attn::Tensor<T>& x, const attn::Tensor<T>& w);

attn::Tensor<std::int32_t> top_k(attn::View<const float> scores, std::int64_t budget,
                                 attn::select::Protected safe = {});

}  // namespace subject
