// The seam between a decoder and the experiments.
#pragma once

#include "attn/lab/contest_on.hpp"
#include "support.hpp"

namespace decoder_tests {

TEST_CASE("an evicted reading goes on as a cache that was evicted by hand") {
  const lab::Decoder model(attn::Cpu{}, fixture("llama"));
  const Ids ids = read_ids(answers("llama"), "ids");
  const attn::select::SnapKv snap{.window = 4};
  const auto contest = lab::contest(model, {{"snapkv", snap}, {"streaming", attn::select::StreamingLlm{}}});
  const auto reading = contest->prefill(std::span(ids).first(30))->evicted(0, 0.4, 0);

  const lab::ModelConfig& config = model.config();
  CHECK(reading->bytes().total() == 12 * config.layers * config.kv_heads * (2 * config.head_dim * 4 + 4));
  auto cache = model.cache(snap.needs());
  model(std::span(ids).first(30), cache);
  model.evict(cache, snap, attn::select::Count{12});
  CHECK(max_gap(reading->read(std::span(ids).last(10)), model(std::span(ids).last(10), cache)) <= 2e-5);
}

}  // namespace decoder_tests
