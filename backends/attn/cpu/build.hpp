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

// The backend lies in an inline namespace of this name. A program's files may have different flags, as a .cu
// file and a .cpp file do, and the linker would otherwise mix functions made for different vector widths.
#if defined(_OPENMP)
#define ATTN_DETAIL_BUILD ATTN_DETAIL_ON_ISA(openmp)
#else
#define ATTN_DETAIL_BUILD ATTN_DETAIL_ON_ISA(plain)
#endif
