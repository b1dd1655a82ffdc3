#pragma once

// CuTe's register layouts as plain tables. CuTe needs CUDA's real headers, so it cannot share a source file
// with the emulator's.

struct MmaLayout {
  int a[32][8];  ///< [lane][value] is m + 16 k.
  int b[32][4];  ///< n + 8 k.
  int c[32][4];  ///< m + 16 n.
};

/// The elements are numbered from 0 to 255.
struct LdmatrixLayout {
  int named[32][8];  ///< [lane][i] is element i of the row whose address the lane gives.
  int received[32][8];
};

MmaLayout cute_bf16_mma();
MmaLayout cute_f16_mma();
LdmatrixLayout cute_ldmatrix(bool transposed);
