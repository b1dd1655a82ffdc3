// Eigen loses its SIMD under nvcc, and the linker may then pick that form for the whole program.
#include <attn/cuda.hpp>

#if defined(EIGEN_MAJOR_VERSION)
#error "<attn/cuda.hpp> includes Eigen"
#endif
