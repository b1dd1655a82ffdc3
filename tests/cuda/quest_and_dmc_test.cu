#include <doctest/doctest.h>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/dmc_cases.hpp"
#include "support/quest_cases.hpp"

#if !defined(__CUDACC__)
#include "emulator/control.hpp"
#endif

namespace quest_and_dmc_on_device {

using attn::cache::Dense;

TEST_CASE("Quest on a device matches a plain model, for latents, unrotated keys and ragged heads too") {
  const attn::position::Rope dynamic{{.dim = 8, .base = 10},
                                     attn::position::DynamicNtk{.factor = 64, .trained_length = 29}};
  quest_cases::check_layer(test_backend(), quest_cases::grouped(), Dense{}, dynamic);
  quest_cases::check_layer(test_backend(), small_mla(), Dense{});
  quest_cases::check_ragged(test_backend());
}

TEST_CASE("DMC on a device matches a plain model, by the channel or the caller, and relaxed") {
  dmc_cases::check_channel(test_backend(), attn::position::Rope{{.dim = 8}}, {.channel = 5});
  dmc_cases::check_given(test_backend(), dmc_cases::grouped(), Dense{}, {.window = 3, .temperature = 0.1});
}

#if !defined(__CUDACC__)
TEST_CASE("Quest never waits for a device") {
  const attn::Cuda cuda = test_backend();
  const auto layer = random_layer(cuda, quest_cases::grouped(), quest_cases::spec_of());
  const auto prompt = attn::to(cuda, noise({1, 29, kRandomLayerWidth}, 7));
  const auto token = attn::to(cuda, noise({1, 1, kRandomLayerWidth}, 8));
  auto cache = layer.cache(Dense{}, quest_cases::kQuest, quest_cases::kBudget);
  emulator::reset_counters();
  layer(prompt, cache);
  for (int step = 0; step < 3; ++step) layer(token, cache);
  CHECK(emulator::counters().launches > 0);
  CHECK(emulator::counters().synchronisations == 0);
}
#endif

}  // namespace quest_and_dmc_on_device
