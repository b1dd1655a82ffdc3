// The instructions that a warp runs together. Each lane leaves its operands, waits, and collects its results;
// no lane's results are overwritten before it has.

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "attn/core/element.hpp"
#include "banks.hpp"
#include "grid.hpp"
#include "numbers.hpp"
#include "shared.hpp"
#include "status.hpp"

namespace emulator::detail {
namespace {

std::array<float, kWarpSize> offered;
std::array<float, kWarpSize> exchanged;

void exchange() { exchanged = offered; }

std::uint32_t votes_cast;
std::uint32_t votes_counted;

void count_votes() { votes_counted = votes_cast; }

std::array<int, kWarpSize> row_offsets;
std::array<const void*, kWarpSize> rows;
std::uint16_t matrices[4][8][8];

void read_matrices() {
  ++tally.ldmatrix;
  for (std::size_t m = 0; m < 4; ++m) {
    unsigned banks = 0;
    for (std::size_t row = 0; row < 8; ++row) {
      std::memcpy(matrices[m][row], rows[8 * m + row], 16);
      banks |= 1U << (static_cast<unsigned>(row_offsets[8 * m + row]) / 16 % 8);
    }
    if (banks != 0xFF) tally.bank_conflicts.ldmatrix += conflicts_among({&row_offsets[8 * m], 8}, 16);
  }
}

float a_matrix[16][16];
alignas(16) float b_matrix[16][8];
alignas(16) float product[16][8];

void multiply_matrices() {
  ++tally.mma;
  for (int m = 0; m < 16; m += 4) {
    Floats sums[4][2] = {};
    for (int k = 0; k < 16; ++k) {
      const Floats left = load_floats(&b_matrix[k][0]);
      const Floats right = load_floats(&b_matrix[k][4]);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        sums[i][0] += a_matrix[m + i][k] * left;
        sums[i][1] += a_matrix[m + i][k] * right;
      }
    }
    std::memcpy(&product[m], sums, sizeof(sums));
  }
}

template <class T>
void unpack(std::uint32_t pair, float& low, float& high) {
  low = widen(std::bit_cast<T>(static_cast<std::uint16_t>(pair)));
  high = widen(std::bit_cast<T>(static_cast<std::uint16_t>(pair >> 16U)));
}

// A lane holds pairs of neighbours: in row lane / 4 of an 8 x 8 matrix, from column lane % 4 * 2.
unsigned fragment_row() { return lane() / 4; }
unsigned fragment_column() { return lane() % 4 * 2; }

}  // namespace

float shuffle(float value, int source_lane, CallSite site) {
  offered[lane()] = value;
  meet_warp(exchange, site);
  return exchanged[static_cast<unsigned>(source_lane) % kWarpSize];
}

std::uint32_t ballot(bool vote, CallSite site) {
  const std::uint32_t bit = 1U << lane();
  votes_cast = vote ? votes_cast | bit : votes_cast & ~bit;
  meet_warp(count_votes, site);
  return votes_counted;
}

template <bool Transposed>
void load_matrices(std::uint32_t* to, int row_offset, CallSite site) {
  const unsigned row = fragment_row();
  const unsigned column = fragment_column();
  rows[lane()] = shared_row_to_read(row_offset, site);
  row_offsets[lane()] = row_offset;
  meet_warp(read_matrices, site);
#pragma GCC unroll 4
  for (int m = 0; m < 4; ++m) {
    const std::uint32_t low = Transposed ? matrices[m][column][row] : matrices[m][row][column];
    const std::uint32_t high = Transposed ? matrices[m][column + 1][row] : matrices[m][row][column + 1];
    to[m] = low | high << 16U;
  }
}

template <class T>
void mma(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1, CallSite site) {
  const unsigned row = fragment_row();
  const unsigned column = fragment_column();
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) {
    float* pair = &a_matrix[row + i % 2 * 8][column + i / 2 * 8];
    unpack<T>(a[i], pair[0], pair[1]);
  }
  unpack<T>(b0, b_matrix[column][row], b_matrix[column + 1][row]);
  unpack<T>(b1, b_matrix[column + 8][row], b_matrix[column + 9][row]);
  meet_warp(multiply_matrices, site);
#pragma GCC unroll 4
  for (unsigned i = 0; i < 4; ++i) c[i] += product[row + i / 2 * 8][column + i % 2];
}

template void load_matrices<false>(std::uint32_t*, int, CallSite);
template void load_matrices<true>(std::uint32_t*, int, CallSite);
template void mma<attn::bf16>(float*, const std::uint32_t*, std::uint32_t, std::uint32_t, CallSite);
template void mma<attn::f16>(float*, const std::uint32_t*, std::uint32_t, std::uint32_t, CallSite);

}  // namespace emulator::detail
