#pragma once

// pkg-config gives Eigen's folder with -I, and Eigen's own warnings would then fail a user's strict build.
// What a system header includes is one too.
#pragma GCC system_header

// Eigen's device code compiles only under an experimental flag of nvcc's, and the reference needs none of it.
#if defined(__CUDACC__) && !defined(EIGEN_MAJOR_VERSION) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif
#include <Eigen/Core>
