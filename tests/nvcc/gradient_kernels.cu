// Every kernel of `backward` for four calls, and `attend` with dropout.

#include <attn/cuda.hpp>

template <class T>
using Input = attn::View<const T, attn::Device>;

template <class T, class Spec>
void differentiate(const Spec& spec, Input<T> x, Input<float> lse) {
  attn::backward(attn::Cuda{}, spec, x, x, x, {x, lse}, x);
}

const auto kCausal = attn::spec().mask(attn::mask::Causal{});

void causal(Input<attn::bf16> x, Input<float> lse) { differentiate(kCausal, x, lse); }
void causal(Input<attn::f16> x, Input<float> lse) { differentiate(kCausal, x, lse); }
void causal(Input<float> x, Input<float> lse) { differentiate(kCausal, x, lse); }

void learned(Input<attn::bf16> x, Input<float> lse, const attn::position::T5Bias& t5) {
  const auto spec = kCausal.score(attn::score::SoftCap{50}).position(attn::position::Rope{{.dim = 64}}, t5);
  differentiate(spec.dropout({.rate = 0.1}), x, lse);
}

void dropping(Input<attn::bf16> x) { attn::attend(attn::Cuda{}, kCausal.dropout({.rate = 0.1}), x, x, x); }
