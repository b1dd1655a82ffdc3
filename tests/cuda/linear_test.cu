// Gated retention and the linear methods on a device.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>

#include "attn/approx/linear.hpp"
#include "attn/approx/linformer.hpp"
#include "attn/approx/performer.hpp"
#include "attn/approx/retention.hpp"
#include "attn/cuda.hpp"
#include "attn/reference/reference.hpp"
#include "cuda/test_stream.hpp"
#include "support/plain_recurrence.hpp"
#include "support/tensors.hpp"

namespace cuda_linear_test {

namespace approx = attn::approx;
namespace mask = attn::mask;
namespace plain = plain_recurrence;

auto masks() {
  return mask::Causal{} & mask::Padding::left({20, 17}, 20) & mask::Documents::from_lengths({9, 11});
}

auto spec() { return attn::spec().position(attn::position::Rope{{.dim = 4}}).mask(masks()); }

attn::Tensor<double> expected(plain::Model model, const plain::Tokens& t) {
  model.rope_dim = 4;
  model.sees = masks();
  return plain::run(model, t);
}

TEST_CASE("retention, linear attention and Performer on a device match sums over pairs, across calls") {
  const attn::Cuda cuda = test_backend();
  const plain::Tokens t = plain::tokens(20, 20, 3);
  const attn::Tensor<double> wanted[] = {expected(plain::retention(), t), expected(plain::linear(), t),
                                         expected(plain::performer(approx::orthogonal_features(8, 6, 0)), t)};
  for (const approx::Form form : plain::kForms) {
    approx::RunningState<float, attn::Device> states[3];
    std::int64_t first = 0;
    for (const std::int64_t count : {14, 1, 5}) {
      const auto part = [&](const auto& x) { return x.view().slice(2, first, count); };
      const auto q = attn::to(cuda, part(t.q));
      const auto k = attn::to(cuda, part(t.k));
      const auto v = attn::to(cuda, part(t.v));
      const auto gates = attn::to(cuda, part(t.log_gates));
      const approx::Performer performer{.features = 8, .form = form, .chunk = 4};
      CHECK(max_gap(approx::retain(cuda, {form, 4}, spec(), q, k, v, gates, states[0]), part(wanted[0])) <
            1e-5);
      CHECK(max_gap(approx::attend(cuda, approx::Linear{form, 4}, spec(), q, k, v, states[1]),
                    part(wanted[1])) < 3e-6);
      CHECK(max_gap(approx::attend(cuda, performer, spec(), q, k, v, states[2]), part(wanted[2])) < 3e-6);
      first += count;
    }
  }
}

TEST_CASE("faulty tables on a device give NaN, since the host cannot refuse them") {
  const attn::Cuda cuda = test_backend();
  plain::Tokens t = plain::tokens(20, 20);
  t.log_gates(0, 0, 15) = 0.5F;
  const auto counts = attn::to(cuda, tensor<std::int32_t>({2}, {20, 21}));
  const auto out =
      attn::to_host(approx::retain(cuda, {}, spec(), attn::to(cuda, t.q), attn::to(cuda, t.k),
                                   attn::to(cuda, t.v), attn::to(cuda, t.log_gates), {.key_counts = counts}));
  CHECK(std::isfinite(out(0, 0, 14, 0)));
  CHECK(std::isnan(out(0, 0, 15, 0)));
  CHECK(std::isnan(out(1, 3, 10, 0)));
}

TEST_CASE("Linformer on a device matches the reference") {
  const attn::Cuda cuda = test_backend();
  const plain::Tokens t = plain::tokens(5, 20);
  const auto e = noise({3, 24}, 5, 0.2F);
  const auto f = noise({3, 24}, 6, 0.2F);
  const auto device_e = attn::to(cuda, e);
  const auto device_f = attn::to(cuda, f);
  const auto padded = spec().without_mask().mask(mask::Padding::right({20, 17}));
  CHECK(max_gap(approx::attend(cuda, approx::Linformer{device_e, device_f}, padded, attn::to(cuda, t.q),
                               attn::to(cuda, t.k), attn::to(cuda, t.v)),
                approx::attend(attn::Reference{}, approx::Linformer{e, f}, padded, t.q, t.k, t.v)) < 3e-6);
}

}  // namespace cuda_linear_test
