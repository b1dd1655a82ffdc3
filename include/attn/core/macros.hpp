#pragma once

/// Marks a function that kernels call, such as a policy's `operator()`. Empty outside nvcc.
#if defined(__CUDACC__)
#define ATTN_HD __host__ __device__
#else
#define ATTN_HD
#endif

// A call left in a loop stops it from vectorising, and -O2 alone inlines too little.
#define ATTN_DETAIL_INLINE [[gnu::always_inline]] inline
