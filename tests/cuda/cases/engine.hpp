#pragma once

#include <doctest/doctest.h>

#include <attn/cuda.hpp>

#include "cuda/test_stream.hpp"
#include "support/engine.hpp"

namespace engine_on_device {

TEST_CASE("within a ragged cache on a device, each head's queries follow its own last key") {
  engine::check_ragged_within_cache(test_backend());
}

}  // namespace engine_on_device
