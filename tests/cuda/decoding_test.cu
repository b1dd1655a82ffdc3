// What an inference engine needs: its own memory, counts on the device, graphs, and partial results.
#include <cuda_runtime.h>
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

namespace decoding_test {

using attn::bf16;
using attn::Device;

auto rotary() { return attn::spec().position(attn::position::Rope{{.dim = 32}}).mask(attn::mask::Causal{}); }

struct Step {
  attn::Cuda cuda = test_backend();
  attn::Tensor<bf16, Device> q = attn::to(cuda, noise<bf16>({1, 4, 1, 32}, 1));
  attn::Tensor<bf16, Device> k = attn::to(cuda, noise<bf16>({1, 2, 900, 32}, 2));
  attn::Tensor<bf16, Device> v = attn::to(cuda, noise<bf16>({1, 2, 900, 32}, 3));

  auto over(std::int64_t keys) const {
    return attn::attend(cuda, rotary(), q, k.view().slice(2, 0, keys), v.view().slice(2, 0, keys));
  }
};

TEST_CASE("a captured step follows the key counts in device memory at each replay") {
  const Step step;
  const attn::Cuda cuda = step.cuda;
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 128 * sizeof(bf16)) == cudaSuccess);
  const attn::View<bf16, Device> out(static_cast<bf16*>(memory), {1, 4, 1, 32});
  auto counts = attn::zeros<std::int32_t>(cuda, {1});
  auto workspace =
      attn::zeros<std::byte>(cuda, {attn::workspace_bytes(cuda, rotary(), step.q, step.k, step.v)});

  for (const bool lends_workspace : {true, false}) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    attn::Options<Device> options{.key_counts = counts};
    if (lends_workspace) options.workspace = workspace;
    REQUIRE(cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    attn::attend_into(cuda, rotary(), step.q, step.k, step.v, {out}, options);
    REQUIRE(cudaStreamEndCapture(cuda.stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&replay, graph, 0) == cudaSuccess);
    for (const std::int32_t count : {1, 900, 530}) {
      cuda.space().upload(counts.data(), &count, sizeof count);
      REQUIRE(cudaGraphLaunch(replay, cuda.stream) == cudaSuccess);
      CHECK(same_bits(out, step.over(count).out));
    }
    CHECK(cudaGraphExecDestroy(replay) == cudaSuccess);
    CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  }
  CHECK(cudaFree(memory) == cudaSuccess);
}

TEST_CASE("a key count out of range, which the host cannot see, gives NaN for its head alone") {
  const Step step;
  const auto all_nan = [](const auto& x) {
    const auto values = elements(x);
    return std::all_of(values.begin(), values.end(),
                       [](auto y) { return std::isnan(static_cast<float>(y)); });
  };
  const auto whole = step.over(900);
  for (const double wrong : {901, -1}) {
    const auto counts = attn::to(step.cuda, tensor<std::int32_t>({1, 2}, {900, wrong}));
    const attn::Options<Device> options{.key_counts = counts};
    const auto result = attn::attend(step.cuda, rotary(), step.q, step.k, step.v, options);
    const auto mass = attn::key_mass(step.cuda, rotary(), step.q, step.k, result.lse, options);
    const auto matrix = attn::weights(step.cuda, rotary(), step.q, step.k, options);
    CHECK(same_bits(result.out.view().slice(1, 0, 2), whole.out.view().slice(1, 0, 2)));
    CHECK(all_nan(result.out.view().slice(1, 2, 2)));
    CHECK(all_nan(result.lse.view().slice(1, 2, 2)));
    CHECK(all_nan(mass.view().slice(1, 1, 1)));
    CHECK(all_nan(matrix.view().slice(1, 2, 2)));
  }
}

TEST_CASE("parts merge on the device to the known whole, and an empty part changes nothing") {
  // One query (1, 2) against the keys (1, 0), (0, 1), (1, 1) and (-1, 0), whose values are 1 to 4, in 40
  // channels.
  const attn::Cuda cuda = test_backend();
  attn::Tensor<bf16> values({1, 1, 4, 40});
  for (int i = 0; i < 160; ++i) values.data()[i] = bf16(std::floor(static_cast<float>(i) / 40) + 1);
  const auto q = attn::to(cuda, tensor<bf16>({1, 1, 1, 2}, {1, 2}));
  const auto k = attn::to(cuda, tensor<bf16>({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0}));
  const auto v = attn::to(cuda, values);
  const auto spec = attn::spec()
                        .position(attn::position::Rope{{.dim = 2}, [](double /*frequency*/) { return 0.0; }})
                        .mask(attn::mask::Causal{});
  const auto part = [&](std::int64_t first, std::int64_t count) {
    return attn::attend_partial(cuda, spec, q, k.view().slice(2, first, count),
                                v.view().slice(2, first, count), {.q_start = 3, .k_start = first});
  };
  const auto merged =
      attn::merge(cuda, part(0, 0), part(0, 1), part(1, 1), part(2, 0), part(2, 1), part(3, 1));
  CHECK(max_gap(merged.out, std::vector(40, 2.48744)) < 1e-5);
  const auto whole = attn::finish(cuda, attn::spec(), merged);
  CHECK(max_gap(whole.out, std::vector(40, 2.484375)) == 0);
  CHECK(max_gap(whole.lse, {2.70649}) < 1e-5);
}

TEST_CASE("heads beyond 576 and a short workspace are refused by name") {
  const Step step;
  const auto wide = attn::zeros<bf16>(step.cuda, {1, 1, 1, 578});
  check_error_line<attn::ShapeError>([&] { attn::attend(step.cuda, rotary(), wide, wide, wide); },
                                     {"dim 578", "at most 576"});
  auto small = attn::zeros<std::byte>(step.cuda, {100});
  check_error_line<attn::ArgumentError>(
      [&] { attn::attend(step.cuda, rotary(), step.q, step.k, step.v, {.workspace = small}); },
      {"100 bytes", "workspace_bytes"});
}

}  // namespace decoding_test
