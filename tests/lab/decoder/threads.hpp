// What docs/faults.md lets threads share of the lab. `make test-threads` runs it too.
#pragma once

#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <filesystem>

#include "attn/lab/decoder.hpp"
#include "attn/lab/tokenizer.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

namespace decoder_tests::threads {

TEST_CASE("threads share a tokenizer and a decoder, and go on from copies of one cache") {
  const auto folder = std::filesystem::path(ATTN_FIXTURES) / "models" / "smollm2";
  const attn::lab::Tokenizer tokenizer(folder / "tokenizer.json");
  const attn::lab::Decoder model(attn::Cpu{.threads = 2}, folder);
  auto shared = model.cache(attn::cache::Dense{}, attn::select::H2O{}, attn::select::Count{8},
                            {.when = attn::select::When::Always});
  model(tokenizer.encode("A prompt that every thread goes on from."), shared);
  const auto go_on = [&] {
    auto own = shared;
    model(tokenizer.encode(" And then"), own);
    return model(tokenizer.encode("?"), own);
  };
  std::array<attn::Tensor<float>, 3> logits;
  on_new_threads(3, [&](int index) { logits[static_cast<std::size_t>(index)] = go_on(); });
  for (const auto& each : logits) CHECK(same_bits(each, go_on()));
}

}  // namespace decoder_tests::threads
