// A layout that is wrong in both a kernel and the emulator still gives right answers there, so the emulator's
// layouts are checked against an independent source.
#include <concepts>
#include <cstdint>
#include <random>

#include "../harness.hpp"
#include "layouts.hpp"

namespace {

/// Small integers keep every sum exact.
std::vector<float> small_integers(std::size_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 201) - 100;
  return values;
}

/// Deals the matrices to the lanes as the layout says, and collects c likewise.
template <class T>
struct Multiply {
  MmaLayout layout;
  const float* a;
  const float* b;
  float* c;

  static std::uint32_t pair(const float* matrix, const int* places, int index) {
    return simt::pack<T>(matrix[places[2 * index]], matrix[places[2 * index + 1]]);
  }

  void operator()() const {
    const int lane = simt::thread();
    std::uint32_t left[4];
    float sums[4];
    for (int i = 0; i < 4; ++i) {
      left[i] = pair(a, layout.a[lane], i);
      sums[i] = c[layout.c[lane][i]];
    }
    simt::mma<T>(sums, left, pair(b, layout.b[lane], 0), pair(b, layout.b[lane], 1));
    for (int i = 0; i < 4; ++i) c[layout.c[lane][i]] = sums[i];
  }
};

/// Each element holds its own number.
template <bool Transposed>
struct LoadNumbers {
  LdmatrixLayout layout;
  int* received;

  void operator()() const {
    const int lane = simt::thread();
    const int row = lane * 13 % 32 * 16;  // Rows need not be in order.
    const int* named = layout.named[lane];
    for (int i = 0; i < 8; i += 2) simt::store_shared(row + 2 * i, named[i] | named[i + 1] << 16);
    simt::sync_block();
    std::uint32_t pairs[4];
    simt::load_matrices<Transposed>(pairs, row);
    for (int i = 0; i < 8; ++i)
      received[lane * 8 + i] = static_cast<std::uint16_t>(pairs[i / 2] >> i % 2 * 16);
  }
};

template <bool Transposed>
void check_ldmatrix() {
  const LdmatrixLayout layout = cute_ldmatrix(Transposed);
  std::vector<int> expected;
  for (const auto& lane : layout.received) expected.insert(expected.end(), lane, lane + 8);
  const DeviceArray<int> received(expected.size());
  CHECK(run({.shared_bytes = 512}, LoadNumbers<Transposed>{layout, received.data()}).empty());
  CHECK(received.read() == expected);
}

}  // namespace

TEST_CASE_TEMPLATE("mma has CuTe's layouts", T, attn::bf16, attn::f16) {
  const MmaLayout layout = std::same_as<T, attn::bf16> ? cute_bf16_mma() : cute_f16_mma();
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const std::vector<float> a = small_integers(16 * 16, random);
    const std::vector<float> b = small_integers(8 * 16, random);
    std::vector<float> c = small_integers(16 * 8, random);
    const DeviceArray<float> device_a(a);
    const DeviceArray<float> device_b(b);
    const DeviceArray<float> device_c(c);
    for (std::size_t i = 0; i < c.size(); ++i) {
      for (std::size_t k = 0; k < 16; ++k) c[i] += a[i % 16 + 16 * k] * b[i / 16 + 8 * k];
    }
    CHECK(run({}, Multiply<T>{layout, device_a.data(), device_b.data(), device_c.data()}).empty());
    CHECK(device_c.read() == c);
  }
}

TEST_CASE("ldmatrix has CuTe's layout") { check_ldmatrix<false>(); }

TEST_CASE("transposing ldmatrix has CuTe's layout") { check_ldmatrix<true>(); }
