#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <attn/cuda.hpp>
#include <cmath>
#include <cstdint>
#include <vector>

#include "cuda/test_stream.hpp"
#include "support/engine.hpp"

namespace engine_on_device {

TEST_CASE("within a ragged cache on a device, each head's queries follow its own last key") {
  engine::check_ragged_within_cache(test_backend());
}

TEST_CASE("packed queries on an engine's device pages match the reference, in every layout") {
  engine::check_layouts(test_backend());
  engine::check_packed_positions(test_backend());
}

TEST_CASE("on a device, a packed sequence has the bits that it has alone, with its keys split or not") {
  const std::vector<engine::Sequence> sequences{{2, 5}, {1, 1100}, {1, 40}, {0, 3}, {70, 80}};
  engine::check_packed_on_pages(test_backend(), sequences, {.rotated = true});
  engine::check_bits_alone(test_backend(), sequences);
}

template <class X>
bool is_all_nan(const X& x) {
  const auto values = elements(x);
  return std::all_of(values.begin(), values.end(), [](float y) { return std::isnan(y); });
}

TEST_CASE("a fault in device tables gives NaN for its head alone") {
  const attn::Cuda cuda = test_backend();
  const engine::PagedBatch good({{1, 20}, {1, 600}}, {.page_size = 1, .by_head = true});
  const engine::Resident<attn::Cuda> sound{cuda, good};
  const auto expected = attn::attend(cuda, engine::spec(), sound.queries(), sound.pages());
  for (int fault = 0; fault < 6; ++fault) {
    CAPTURE(fault);
    engine::PagedBatch in = good;
    if (fault < 2) in.lengths(1, 1) = fault == 0 ? -1 : 601;
    if (fault == 2) in.table(1, 1, 0) = -1;
    if (fault == 3) in.table(1, 1, 599) = static_cast<std::int32_t>(in.k_pages.extent(0));
    if (fault == 4) in.positions(1, 1, 512) = in.positions(1, 1, 511);
    if (fault == 5) in.positions(1, 1, 599) = INT32_MAX;
    const engine::Resident<attn::Cuda> own{cuda, in};
    const auto pages = own.pages();
    const auto got = attn::attend(cuda, engine::spec(), own.queries(), pages);
    CHECK(same_bits(got.out.view().slice(0, 0, 1), expected.out.view().slice(0, 0, 1)));
    CHECK(same_bits(got.out.view().slice(1, 0, 2), expected.out.view().slice(1, 0, 2)));
    CHECK(is_all_nan(got.out.view().slice(0, 1, 1).slice(1, 2, 2)));
    const auto mass = attn::key_mass(cuda, engine::spec(), own.queries(), pages, got.lse);
    CHECK(is_all_nan(mass.view().slice(0, 1, 1).slice(1, 1, 1)));
  }
}

TEST_CASE("a graph that makes its pages follows the device's lengths at each replay") {
  const attn::Cuda cuda = test_backend();
  const engine::PagedBatch in({{1, 40}, {2, 33}}, {.rotated = true});
  engine::Resident<attn::Cuda> own{cuda, in};
  attn::Paging<attn::Device> paging = own.paging();
  paging.longest.reset();
  auto out = attn::zeros<float>(cuda, {3, engine::kHeads, engine::kValueDim});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  REQUIRE(cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  attn::attend_into(cuda, engine::spec(), own.queries(), own.pages(paging), {out});
  REQUIRE(cudaStreamEndCapture(cuda.stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&replay, graph, 0) == cudaSuccess);
  for (const std::int32_t length : {3, 40}) {
    cuda.space().upload(own.lengths.data(), &length, sizeof length);
    REQUIRE(cudaGraphLaunch(replay, cuda.stream) == cudaSuccess);
    CHECK(same_bits(out, attn::attend(cuda, engine::spec(), own.queries(), own.pages()).out));
  }
  CHECK(cudaGraphExecDestroy(replay) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
}

}  // namespace engine_on_device
