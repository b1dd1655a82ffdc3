// What an inference engine needs: ragged batches, its own pages and packed queries.
#include "support/engine.hpp"

#include <doctest/doctest.h>

#include "attn/attn.hpp"

TEST_CASE_TEMPLATE("within a ragged cache, each head's queries follow its own last key", B, attn::Reference,
                   attn::Cpu) {
  engine::check_ragged_within_cache(B{});
}
