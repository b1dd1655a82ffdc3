// A pipelined product on tensor cores: right as written, and caught with each mistake planted in it.
#include <cstdint>
#include <random>

#include "harness.hpp"

using attn::bf16;
using attn::f16;

namespace {

enum class Bug {
  None,
  NoBarrierBeforeReads,
  NoBarrierBeforeReuse,
  NoWait,
  WaitOneGroupShort,
  WrongFragment,
  NoTranspose,
  SharedOverrun,
  GlobalReadOverrun,
  GlobalWriteOverrun,
  DivergentShuffle,
  NoSwizzle,
};

constexpr int kTile = 64;
constexpr int kRows = 100;  // The second block's tile is ragged.
constexpr int kDepth = 4 * kTile;
constexpr int kThreads = 128;
constexpr int kTileBytes = kTile * kTile * 2;
constexpr int kStageBytes = 2 * kTileBytes;

/// c (kRows x kTile) = a (kRows x kDepth) b (kDepth x kTile), and the sum of each row of c. All are
/// row-major.
template <class T, Bug Planted>
struct TileProduct {
  const T* a;
  const T* b;
  float* c;
  float* row_sums;

  static int place(int tile, int row, int chunk) {
    return tile + row * 128 + (Planted == Bug::NoSwizzle ? chunk : chunk ^ row % 8) * 16;
  }

  static int a_tile(int step) { return step % 2 * kStageBytes + (Planted == Bug::SharedOverrun ? 128 : 0); }
  static int b_tile(int step) { return a_tile(step) + kTileBytes; }

  void fetch(int step) const {
    for (int i = simt::thread(); step < kDepth / kTile && i < kTile * 8; i += kThreads) {
      const int row = simt::block() * kTile + i / 8;
      const bool valid = row < kRows + (Planted == Bug::GlobalReadOverrun ? 1 : 0);
      simt::copy_async(place(a_tile(step), i / 8, i % 8),
                       valid ? a + row * kDepth + step * kTile + i % 8 * 8 : a, valid);
      simt::copy_async(place(b_tile(step), i / 8, i % 8), b + step * kTile * kTile + i * 8, true);
    }
    simt::commit_copies();
  }

  static void accumulate(float (&sums)[8][4], int step) {
    const int lane = simt::thread() % 32;
    for (int k = 0; k < kTile / 16; ++k) {
      std::uint32_t left[4];
      simt::load_matrices<false>(
          left, place(a_tile(step), simt::thread() / 32 * 16 + lane % 16, 2 * k + lane / 16));
      for (int n = 0; n < 8; n += 2) {
        std::uint32_t right[4];
        simt::load_matrices<Planted != Bug::NoTranspose>(
            right, place(b_tile(step), 16 * k + lane % 16, n + lane / 16));
        simt::mma<T>(sums[n], left, right[0], right[Planted == Bug::WrongFragment ? 2 : 1]);
        simt::mma<T>(sums[n + 1], left, right[2], right[3]);
      }
    }
  }

  void write(const float (&sums)[8][4], int half) const {
    const int lane = simt::thread() % 32;
    const int row = simt::block() * kTile + simt::thread() / 32 * 16 + half * 8 + lane / 4;
    const bool valid = row < kRows + (Planted == Bug::GlobalWriteOverrun ? 1 : 0);
    if (Planted == Bug::DivergentShuffle && !valid) return;
    float total = 0;
    for (int i = 0; i < 16; ++i) {
      const float sum = sums[i / 2][2 * half + i % 2];
      if (valid) simt::store_global(c + row * kTile + i / 2 * 8 + lane % 4 * 2 + i % 2, sum);
      total += sum;
    }
    total += simt::shuffle_xor(total, 1);
    total += simt::shuffle_xor(total, 2);
    if (valid && lane % 4 == 0) simt::store_global(row_sums + row, total);
  }

  void operator()() const {
    float sums[8][4] = {};
    fetch(0);
    for (int step = 0; step < kDepth / kTile; ++step) {
      fetch(step + 1);
      if (Planted != Bug::NoWait) simt::wait_copies<(Planted == Bug::WaitOneGroupShort ? 2 : 1)>();
      if (Planted != Bug::NoBarrierBeforeReads) simt::sync_block();
      accumulate(sums, step);
      if (Planted != Bug::NoBarrierBeforeReuse) simt::sync_block();
    }
    write(sums, 0);
    write(sums, 1);
  }
};

/// Small integers keep every sum exact.
template <class T>
std::vector<T> small_integers(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<T> values(count);
  for (T& value : values) value = T(static_cast<float>(random() % 17) - 8);
  return values;
}

/// The fault, or "wrong", or "right".
template <Bug Planted, class T = bf16>
std::string outcome() {
  const auto a = small_integers<T>(kRows * kDepth, 1);
  const auto b = small_integers<T>(kDepth * kTile, 2);
  std::vector<float> c(kRows * kTile);
  std::vector<float> row_sums(kRows);
  for (std::size_t i = 0; i < c.size(); ++i) {
    for (std::size_t k = 0; k < kDepth; ++k) {
      c[i] += static_cast<float>(a[i / kTile * kDepth + k]) * static_cast<float>(b[k * kTile + i % kTile]);
    }
    row_sums[i / kTile] += c[i];
  }

  const DeviceArray<T> device_a(a);
  const DeviceArray<T> device_b(b);
  const DeviceArray<float> device_c(c.size());
  const DeviceArray<float> device_sums(row_sums.size());
  emulator::reset_counters();
  std::string fault =
      run({.blocks = 2, .threads = kThreads, .shared_bytes = 2 * kStageBytes},
          TileProduct<T, Planted>{device_a.data(), device_b.data(), device_c.data(), device_sums.data()});
  if (!fault.empty()) return fault;
  return device_c.read() == c && device_sums.read() == row_sums ? "right" : "wrong";
}

template <Bug Planted>
void check_outcome(const char* expected) {
  in_every_order([&] { CHECK(outcome<Planted>() == Mentions{expected}); });
  CHECK(outcome<Bug::None>() == "right");  // The fault has left nothing behind.
}

}  // namespace

TEST_CASE_TEMPLATE("the tile product is exact, and free of bank conflicts", T, bf16, f16) {
  emulator::count_all_bank_conflicts(true);
  in_every_order([] {
    CHECK(outcome<Bug::None, T>() == "right");
    const emulator::Counters counters = emulator::counters();
    constexpr int kWarpSteps = 2 * 4 * kDepth / 16;
    CHECK(counters.mma == kWarpSteps * 8);
    CHECK(counters.ldmatrix == kWarpSteps * 5);
    CHECK(counters.async_copies == 2 * (kDepth / kTile) * kStageBytes / 16);
    CHECK(counters.bank_conflicts.ldmatrix == 0);
    CHECK(counters.bank_conflicts.async_copy == 0);
  });
  emulator::count_all_bank_conflicts(false);
}

TEST_CASE("without the swizzle, each 8 x 8 matrix takes eight passes") {
  in_every_order([] {
    CHECK(outcome<Bug::NoSwizzle>() == "right");
    CHECK(emulator::counters().bank_conflicts.ldmatrix == emulator::counters().ldmatrix * 4 * 7);
  });
}

TEST_CASE("a dropped barrier is a race") {
  check_outcome<Bug::NoBarrierBeforeReads>("race on shared");
  check_outcome<Bug::NoBarrierBeforeReuse>("race on shared");
}

TEST_CASE("a dropped or short wait reads a copy in flight") {
  check_outcome<Bug::NoWait>("is in flight");
  check_outcome<Bug::WaitOneGroupShort>("is in flight");
}

TEST_CASE("a wrong fragment or a missing transpose changes the result") {
  check_outcome<Bug::WrongFragment>("wrong");
  check_outcome<Bug::NoTranspose>("wrong");
}

TEST_CASE("an overrun by one row is a fault") {
  check_outcome<Bug::SharedOverrun>("outside shared memory");
  check_outcome<Bug::GlobalReadOverrun>("outside every live allocation");
  check_outcome<Bug::GlobalWriteOverrun>("outside every live allocation");
}

TEST_CASE("a shuffle after an early return is a fault") {
  check_outcome<Bug::DivergentShuffle>("lanes diverged");
}
