#pragma once

/// Marks a function that kernels call, such as a policy's `operator()`. Empty outside nvcc.
#if defined(__CUDACC__)
#define ATTN_HD __host__ __device__
// nvcc only warns when a kernel calls a function that lacks the mark, and then computes nonsense.
#pragma nv_diag_error 20011, 20013, 20014, 20015
#else
#define ATTN_HD
#endif

// Lets the host use an ATTN_HD template on a type that kernels never see. `check_device_code` guards the
// others.
#if defined(__CUDACC__)
#define ATTN_DETAIL_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define ATTN_DETAIL_EITHER_SIDE
#endif

// Makes a plain function a template, so that only a program that calls it compiles the containers and
// algorithms that it uses.
#define ATTN_DETAIL_ON_USE template <class = void>

// A call left in a loop stops it from vectorising, and -O2 alone inlines too little.
#define ATTN_DETAIL_INLINE __attribute__((always_inline)) inline

// The same for a function on the way from a flattened loop to a user's policy. GCC's `flatten` may stop at a
// call that an always-inline function makes, and would leave a long policy out of line.
#if defined(__clang__) || defined(__CUDACC__)
#define ATTN_DETAIL_FLATTENED ATTN_DETAIL_INLINE
#else
#define ATTN_DETAIL_FLATTENED inline
#endif

// -O2 does not unroll, and an array of registers stays in memory unless its loop is gone.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define ATTN_DETAIL_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define ATTN_DETAIL_UNROLL
#else
#define ATTN_DETAIL_UNROLL _Pragma("GCC unroll 32")
#endif

// The same for a loop over 32 numbers, which GCC would not vectorise if it unrolled it first.
#if defined(__clang__) || defined(__CUDACC__)
#define ATTN_DETAIL_UNROLL_VECTORS
#else
#define ATTN_DETAIL_UNROLL_VECTORS _Pragma("GCC unroll 8")
#endif

// In a GPU kernel, a loop over registers must be unrolled, and a rare one must not, or it costs registers
// that the main loop needs.
#if defined(__CUDA_ARCH__)
#define ATTN_DETAIL_GPU_UNROLL _Pragma("unroll")
#define ATTN_DETAIL_GPU_ROLL _Pragma("unroll 1")
#else
#define ATTN_DETAIL_GPU_UNROLL
#define ATTN_DETAIL_GPU_ROLL
#endif

// Says that a loop's iterations do not overlap in memory; GCC's -O2 will not test for that at run time.
#if defined(__clang__) || defined(__CUDACC__)
#define ATTN_DETAIL_INDEPENDENT
#else
#define ATTN_DETAIL_INDEPENDENT _Pragma("GCC ivdep")
#endif
