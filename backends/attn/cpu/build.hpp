#pragma once

// What this file's compiler flags offer. ATTN_DETAIL_WIDE_LANES runs AVX-512's tile shapes on any CPU, for
// tests.
#if defined(ATTN_DETAIL_WIDE_LANES)
#define ATTN_DETAIL_ON_ISA(threads) threads##_wide
#elif defined(__AVX512F__)
#define ATTN_DETAIL_AVX512
#define ATTN_DETAIL_ON_ISA(threads) threads##_avx512
#elif defined(__AVX2__) && defined(__FMA__)
#define ATTN_DETAIL_AVX2
#define ATTN_DETAIL_ON_ISA(threads) threads##_avx2
#elif defined(__aarch64__)
#define ATTN_DETAIL_NEON
#define ATTN_DETAIL_ON_ISA(threads) threads##_neon
#else
#define ATTN_DETAIL_ON_ISA(threads) threads##_portable
#endif

// The bf16 dot product does twice the work of a multiply-add, and AMD's and Arm's cores start as many a
// cycle. Intel's and Apple's start half as many or fewer, so there it gains nothing. SSE4a is AMD's alone.
// Define ATTN_BF16_DOT as 0 never to use it, or as 1 to use it wherever the flags offer it.
#if !defined(ATTN_BF16_DOT) && (defined(__SSE4A__) || (defined(__aarch64__) && !defined(__APPLE__)))
#define ATTN_DETAIL_WANTS_BF16_DOT 1
#elif defined(ATTN_BF16_DOT)
#define ATTN_DETAIL_WANTS_BF16_DOT ATTN_BF16_DOT
#else
#define ATTN_DETAIL_WANTS_BF16_DOT 0
#endif

// ATTN_DETAIL_BF16_DOT_MODEL names a function that stands in for the instruction, for tests.
#if defined(ATTN_DETAIL_BF16_DOT_MODEL) ||                                           \
    (ATTN_DETAIL_WANTS_BF16_DOT && !defined(__CUDACC__) &&                           \
     ((defined(ATTN_DETAIL_AVX512) && defined(__AVX512BF16__)) ||                    \
      (defined(ATTN_DETAIL_NEON) && defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) && \
       !defined(__AARCH64EB__))))
#define ATTN_DETAIL_BF16_DOT
#define ATTN_DETAIL_ON_DOT(threads) ATTN_DETAIL_ON_ISA(threads##_bf16)
#else
#define ATTN_DETAIL_ON_DOT(threads) ATTN_DETAIL_ON_ISA(threads)
#endif

// The backend lies in an inline namespace of this name. A program's files may have different flags, as a .cu
// file and a .cpp file do, and the linker would otherwise mix functions made for different vector widths.
#if defined(_OPENMP)
#define ATTN_DETAIL_BUILD ATTN_DETAIL_ON_DOT(openmp)
#else
#define ATTN_DETAIL_BUILD ATTN_DETAIL_ON_DOT(plain)
#endif
