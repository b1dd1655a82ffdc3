// Error: attn: the CUDA backend needs sm_80 or later
#include <attn/cuda.hpp>
