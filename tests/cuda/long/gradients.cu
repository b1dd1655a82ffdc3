// `backward` and dropout in every tiling and element type. Too many kernels for each run of the tests.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>

#include "cuda/long/gradient_cases.hpp"

namespace gradient_cases {

using attn::bf16;
using attn::f16;

template <class T>
void fill_token(attn::Tensor<T>& x, std::int64_t token, float value) {
  for (std::int64_t head = 0; head < x.extent(1); ++head) {
    for (std::int64_t c = 0; c < x.extent(3); c += 3) x(0, head, token, c) = static_cast<T>(value);
  }
}

TEST_CASE_TEMPLATE("every tiling gives the reference's gradients", T, float, bf16, f16) {
  for (const std::int64_t dim : {5, 64, 99, 128, 200, 256, 576}) {
    CAPTURE(dim);
    const std::int64_t tokens = dim <= 128 ? 150 : 41;
    check(Case<T, false>({.heads = 4, .kv_heads = 2, .queries = tokens, .keys = tokens + 9, .dim = dim}));
    check(Case<T, true>({.queries = tokens, .keys = tokens + 9, .dim = dim}));
  }
  check(Case<T, true>({.queries = 20, .keys = 30, .dim = 576, .value_dim = 512}));
  check(Case<T, true>({.dim = 16, .value_dim = 130}));
  check(Case<T, true>({.dim = 192, .value_dim = 7}));
}

TEST_CASE_TEMPLATE("every mask gives the reference's gradients, over full, partial and skipped tiles", T,
                   float, bf16, f16) {
  for (int kind = 0; kind < kMaskKinds; ++kind) {
    CAPTURE(kind);
    const AnyMask mask{static_cast<MaskKind>(kind), 70};
    check(Case<T, false>({.batch = 2, .queries = 260, .keys = 290}, mask));
    check(Case<T, true>({.queries = 260, .keys = 290}, mask));
  }
}

TEST_CASE_TEMPLATE("dropout has the reference's pattern in decode and in split keys", T, float, bf16, f16) {
  for (const std::int64_t queries : {1, 3, 40}) {
    CAPTURE(queries);
    Case<T, true> problem({.heads = 4, .queries = queries, .keys = 2100});
    problem.interleaved = true;
    problem.max_distance = 3000;
    check(problem);
  }
}

TEST_CASE_TEMPLATE("dropout's rate may be 0, near 1 or 1", T, float, bf16, f16) {
  for (const double rate : {0.0, 0.9, 1.0}) {
    CAPTURE(rate);
    Case<T, true> problem({.queries = 90, .keys = 90});
    problem.rate = rate;
    check(problem);
  }
}

TEST_CASE_TEMPLATE("a bias's gradient is summed along any set of axes", T, float, bf16, f16) {
  for (int kept = 0; kept < 16; ++kept) {
    CAPTURE(kept);
    Case<T, true> problem({.batch = 2, .queries = 131, .keys = 270, .dim = 8});
    attn::Shape shape{2, 2, 131, 270};
    for (int axis = 0; axis < 4; ++axis) shape[axis] = (kept >> axis & 1) != 0 ? shape[axis] : 1;
    problem.bias = noise(shape, 5);
    check(problem);
  }
}

TEST_CASE_TEMPLATE("scattered and repeated positions reach T5's table, and counts end the keys", T, float,
                   bf16, f16) {
  Case<T, true> problem({.batch = 2, .queries = 140, .keys = 150}, {MaskKind::Speckle});
  problem.q_positions = attn::Tensor<std::int32_t>({140});
  problem.k_positions = attn::Tensor<std::int32_t>({150});
  for (std::int32_t i = 0; i < 140; ++i) problem.q_positions(i) = i < 128 ? i + 5 : i * 37 % 50;
  for (std::int32_t i = 0; i < 150; ++i) problem.k_positions(i) = i < 64 ? i : i / 2 * 3 % 170;
  problem.key_counts = tensor<std::int32_t>({2, 1}, {101, 0});
  fill_token(problem.k, 120, kNan);
  fill_token(problem.v, 101, kInf);
  check(problem);
}

TEST_CASE_TEMPLATE("NaN and infinity in hidden keys and in empty rows reach no gradient", T, float, bf16,
                   f16) {
  for (const std::int64_t dim : {24, 300}) {
    CAPTURE(dim);
    Case<T, true> problem({.queries = 50, .keys = 60, .dim = dim});
    problem.q_positions = attn::Tensor<std::int32_t>({50});
    problem.k_positions = attn::Tensor<std::int32_t>({60});
    for (std::int32_t i = 0; i < 50; ++i) problem.q_positions(i) = i;
    for (std::int32_t i = 0; i < 60; ++i) problem.k_positions(i) = i + 3;
    fill_token(problem.q, 0, kNan);
    fill_token(problem.q, 1, kInf);
    fill_token(problem.grad_out, 2, kNan);
    fill_token(problem.k, 47, kNan);
    fill_token(problem.k, 48, -kInf);
    check(problem);
    fill_token(problem.v, 47, kNan);
    check(problem, /*spoils_out=*/true);
  }
}

TEST_CASE_TEMPLATE("rows whose lse is too coarse still have weights that sum to 1", T, float, bf16, f16) {
  for (const std::int64_t dim : {24, 300}) {
    for (const double sink : {-0x1p30, -0x1p31}) {
      CAPTURE(dim);
      CAPTURE(sink);
      // The products are 0, so that float loses nothing that double keeps.
      Case<T, true> problem({.dim = dim});
      problem.q = attn::Tensor<T>(problem.q.shape());
      problem.t5_table = filled({8, 2}, -0x1p30);
      problem.bias = filled({1}, 0);
      problem.sinks = {sink, sink};
      const auto got = problem.on_device();
      const auto expected = problem.on_reference();
      CHECK(relative_error(got.grads.v, expected.grads.v) <= kTolerance<T>);
    }
  }
}

}  // namespace gradient_cases
