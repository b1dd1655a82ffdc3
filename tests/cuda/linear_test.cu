// Gated retention and the linear methods on a device.
#include <doctest/doctest.h>

#include <cstdint>

#include "attn/approx/retention.hpp"
#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/plain_recurrence.hpp"
#include "support/tensors.hpp"

namespace cuda_linear_test {

namespace approx = attn::approx;
namespace mask = attn::mask;
namespace plain = plain_recurrence;

TEST_CASE("retention on a device matches sums over pairs, across calls") {
  const attn::Cuda cuda = test_backend();
  const plain::Tokens t = plain::tokens(20, 20, 3);
  const auto masks =
      mask::Causal{} & mask::Padding::left({20, 17}, 20) & mask::Documents::from_lengths({9, 11});
  const auto spec = attn::spec().position(attn::position::Rope{{.dim = 4}}).mask(masks);
  plain::Model model = plain::retention();
  model.rope_dim = 4;
  model.sees = masks;
  const auto expected = plain::run(model, t);
  for (const approx::Form form : plain::kForms) {
    approx::RunningState<float, attn::Device> state;
    std::int64_t first = 0;
    for (const std::int64_t count : {14, 1, 5}) {
      const auto part = [&](const attn::Tensor<float>& x) {
        return attn::to(cuda, x.view().slice(2, first, count));
      };
      const auto out =
          approx::retain(cuda, {form, 4}, spec, part(t.q), part(t.k), part(t.v), part(t.log_gates), state);
      CHECK(max_gap(out, expected.view().slice(2, first, count)) < 1e-5);
      first += count;
    }
  }
}

}  // namespace cuda_linear_test
