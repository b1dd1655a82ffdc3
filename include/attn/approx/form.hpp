#pragma once

#include <cstdint>

namespace attn::approx {

/// How gated retention and causal linear attention add up the past. The results agree to rounding.
enum class Form : std::uint8_t {
  Parallel,   ///< each query against each earlier key, a tile at a time; quadratic in time, linear in memory
  Chunked,    ///< the parallel form within a chunk, and a state from chunk to chunk; the fastest
  Recurrent,  ///< the state takes one token at a time, and then that token's queries read it
};

}  // namespace attn::approx
