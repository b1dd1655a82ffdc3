#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <vector>

#include "attn/cuda.hpp"
#include "attn/reference/reference.hpp"
#include "conformance/specs.hpp"
#include "cuda/test_stream.hpp"
#include "support/tensors.hpp"

// One problem, on the device and on the reference in double.

namespace gradient_cases {

struct Sizes {
  std::int64_t batch = 1;
  std::int64_t heads = 2;
  std::int64_t kv_heads = 1;
  std::int64_t queries = 45;
  std::int64_t keys = 77;
  std::int64_t dim = 24;
  std::int64_t value_dim = dim;
};

/// Gives the bias a slope other than 1, which reads the site.
struct Cool {
  template <class Score>
  ATTN_HD Score operator()(Score score, attn::Site s) const {
    return score * Score((s.q_index + 2 * s.k_index) % 3 == 0 ? 0.5F : 0.75F);
  }
};

/// `Learns` adds RoPE, a soft cap, a bias, T5's table, sinks and dropout to the mask.
template <class T, bool Learns>
struct Case {
  explicit Case(const Sizes& s, AnyMask given_mask = {MaskKind::Causal})
      : mask(given_mask),
        q(noise<T>({s.batch, s.heads, s.queries, s.dim}, 1)),
        k(noise<T>({s.batch, s.kv_heads, s.keys, s.dim}, 2)),
        v(noise<T>({s.batch, s.kv_heads, s.keys, s.value_dim}, 3)),
        grad_out(noise<T>({s.batch, s.heads, s.queries, s.value_dim}, 4)),
        bias(noise({s.heads, s.queries, s.keys}, 5)),
        t5_table(noise({8, s.heads}, 6)),
        sinks(static_cast<std::size_t>(s.heads), 0.5) {}

  AnyMask mask;
  attn::Tensor<T> q;
  attn::Tensor<T> k;
  attn::Tensor<T> v;
  attn::Tensor<T> grad_out;
  attn::Tensor<float> bias;
  attn::Tensor<float> t5_table;
  std::vector<double> sinks;
  attn::Tensor<std::int32_t> q_positions;
  attn::Tensor<std::int32_t> k_positions;
  attn::Tensor<std::int32_t> key_counts;
  std::int64_t max_distance = 20;
  double rate = 0.25;
  bool interleaved = false;

  struct Outcome {
    attn::Tensor<double> out;
    attn::Gradients<double> grads;
  };

  Outcome on_device() const { return run<T>(test_backend()); }
  Outcome on_reference() const { return run<double>(attn::Reference{}); }

 private:
  template <class B>
  auto spec(const B& backend) const {
    if constexpr (Learns) {
      return attn::spec()
          .mask(mask)
          .score(attn::score::SoftCap{8})
          .score(attn::score::Bias{attn::to(backend, bias)})
          .score(Cool{})
          .score(attn::score::Sinks(sinks))
          .position(attn::position::Rope{{.dim = q.extent(3) / 4 * 2, .interleaved = interleaved}},
                    attn::position::T5Bias{t5_table, {.max_distance = max_distance}})
          .dropout({.rate = rate, .seed = 7});
    } else {
      return attn::spec().mask(mask);
    }
  }

  template <class Element, class B>
  Outcome run(const B& backend) const {
    using Space = typename B::Space;
    const auto there = [&](const attn::Tensor<T>& x) {
      return attn::to(backend, attn::cast<Element>(attn::Reference{}, x));
    };
    const auto table = [&](const attn::Tensor<std::int32_t>& x) {
      return x.given() ? attn::to(backend, x) : attn::Tensor<std::int32_t, Space>();
    };
    const auto back = [&](const auto& x) {
      return x.given() ? attn::cast<double>(attn::Reference{}, attn::to_host(backend, x))
                       : attn::Tensor<double>();
    };
    const auto own_q = there(q);
    const auto own_k = there(k);
    const auto own_v = there(v);
    const auto own_q_positions = table(q_positions);
    const auto own_k_positions = table(k_positions);
    const auto own_counts = table(key_counts);
    const attn::Options<Space> options{
        .q_positions = own_q_positions, .k_positions = own_k_positions, .key_counts = own_counts};
    const auto own_spec = spec(backend);
    const auto result = attn::attend(backend, own_spec, own_q, own_k, own_v, options);
    const auto g = attn::backward(backend, own_spec, own_q, own_k, own_v, result, there(grad_out), options);
    return {back(result.out),
            {back(g.q), back(g.k), back(g.v), back(g.bias), back(g.t5_table), back(g.sinks)}};
  }
};

/// The error's length, over that of `expected` or `floor`, whichever is larger.
inline double relative_error(const attn::Tensor<double>& got, const attn::Tensor<double>& expected,
                             double floor = 0) {
  REQUIRE(got.shape() == expected.shape());
  double error = 0;
  double size = 0;
  for (std::int64_t i = 0; i < got.size(); ++i) {
    error += std::pow(got.data()[i] - expected.data()[i], 2);
    size += std::pow(expected.data()[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / std::fmax(size, floor * floor));
}

/// Twice the unit roundoff for 16 bits, whose inputs to products are rounded too; 32 times for float.
template <class T>
inline constexpr double kTolerance = std::same_as<T, float> ? 0x1p-19
                                                            : (std::same_as<T, attn::f16> ? 0x1p-10 : 0x1p-7);

template <class T, bool Learns>
void check(const Case<T, Learns>& problem, bool spoils_out = false) {
  const auto got = problem.on_device();
  const auto expected = problem.on_reference();
  const double out_error = relative_error(got.out, expected.out);
  CHECK((spoils_out ? std::isnan(out_error) : out_error <= kTolerance<T>));
  CHECK(relative_error(got.grads.q, expected.grads.q) <= kTolerance<T>);
  CHECK(relative_error(got.grads.k, expected.grads.k) <= kTolerance<T>);
  CHECK(relative_error(got.grads.v, expected.grads.v) <= kTolerance<T>);
  if constexpr (Learns) {
    // A row's terms nearly cancel in a table's sums, while the rounding of `out` moves them all one way. It
    // does so by a roundoff of each product in grad_out . out, so those set the scale of the error.
    double squares = 0;
    for (std::int64_t i = 0; i < expected.out.size(); ++i) {
      const double out = expected.out.data()[i];
      if (out != 0) squares += std::pow(out * static_cast<float>(problem.grad_out.data()[i]), 2);
    }
    const double floor = std::sqrt(squares);
    CHECK(relative_error(got.grads.bias, expected.grads.bias, floor) <= kTolerance<T>);
    CHECK(relative_error(got.grads.t5_table, expected.grads.t5_table, floor) <= kTolerance<T>);
    CHECK(relative_error(got.grads.sinks, expected.grads.sinks, floor) <= kTolerance<T>);
  }
}

}  // namespace gradient_cases
