#pragma once

// Policies, operations, caches and layers, with the CUDA backend. It includes no Eigen.

#include "attn/cuda/cuda.hpp"
#include "attn/library.hpp"
