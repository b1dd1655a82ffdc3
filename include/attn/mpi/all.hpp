#pragma once

// Attention over a sequence that is sharded across MPI ranks. Include <attn/attn.hpp> or <attn/cuda.hpp> too.

#include "attn/mpi/append.hpp"
#include "attn/mpi/decode.hpp"
#include "attn/mpi/group.hpp"
#include "attn/mpi/options.hpp"
#include "attn/mpi/prefill.hpp"
#include "attn/mpi/shard.hpp"
