// Single instructions against known values, and the order in which threads run.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>

#include "harness.hpp"

using attn::bf16;
using attn::f16;

namespace {

/// The threads of a grid, in the order in which they ran.
std::vector<int> running_order(unsigned blocks, unsigned threads) {
  const DeviceArray<int> log(std::vector<int>(blocks * threads + 1));
  CHECK(run({blocks, threads}, [to = log.data(), per_block = static_cast<int>(threads)] {
          to[++to[0]] = simt::block() * per_block + simt::thread();
        }).empty());
  const std::vector<int> order = log.read();
  return {order.begin() + 1, order.end()};
}

}  // namespace

TEST_CASE("each order runs every thread once, and a seed fixes the shuffle") {
  const emulator::Order before = emulator::order();
  std::vector<int> rising(6 * 100);
  std::iota(rising.begin(), rising.end(), 0);

  emulator::set_order(emulator::Order::Forward);
  CHECK(running_order(6, 100) == rising);
  emulator::set_order(emulator::Order::Reverse);
  CHECK(running_order(6, 100) == std::vector<int>(rising.rbegin(), rising.rend()));

  const auto shuffled = [](std::uint32_t seed) {
    emulator::set_order(emulator::Order::Shuffle, seed);
    return running_order(6, 100);
  };
  const std::vector<int> first = shuffled(7);
  CHECK(std::is_permutation(first.begin(), first.end(), rising.begin()));
  CHECK(shuffled(7) == first);
  CHECK(shuffled(8) != first);
  emulator::set_order(before);
}

TEST_CASE("shuffles and ballots see each lane's own warp") {
  in_every_order([] {
    const DeviceArray<float> floats(2 * 64);
    const DeviceArray<std::uint32_t> votes(2 * 64);
    CHECK(run({.threads = 64}, [to = floats.data(), ballots = votes.data()] {
            const int t = simt::thread();
            to[t] = simt::shuffle(static_cast<float>(t), t + 1);
            to[64 + t] = simt::shuffle_xor(static_cast<float>(t), 5);
            ballots[t] = simt::ballot(t < 36);
            ballots[64 + t] = simt::ballot(t % 2 == 1);
          }).empty());
    const std::vector<float> received = floats.read();
    const std::vector<std::uint32_t> counted = votes.read();
    for (std::size_t t = 0; t < 64; ++t) {
      CHECK(received[t] == static_cast<float>(t % 32 == 31 ? t - 31 : t + 1));
      CHECK(received[64 + t] == static_cast<float>(t ^ 5U));
      CHECK(counted[t] == (t < 32 ? simt::kAllLanes : 0xFU));
      CHECK(counted[64 + t] == 0xAAAAAAAAU);
    }
  });
}

TEST_CASE("threads must meet at the same place") {
  // Outside CHECK, since all of a macro's argument counts as one line.
  const auto two_ballots = [] {
    if (simt::thread() == 9) simt::ballot(true);
    if (simt::thread() != 9) simt::ballot(true);
  };
  const auto two_barriers = [] {
    if (simt::thread() < 32) simt::sync_block();
    if (simt::thread() >= 32) simt::sync_block();
  };
  in_every_order([&] {
    CHECK(run({}, two_ballots) == Mentions{"lanes diverged"});
    CHECK(run({.threads = 64}, two_barriers) == Mentions{"warps diverged"});
    CHECK(run({.threads = 64}, [] {
            if (simt::thread() < 32) simt::sync_block();
          }) == Mentions{"has ended"});
    CHECK(run({.threads = 40}, [] { simt::ballot(true); }) == Mentions{"lacks some lanes"});
    CHECK(run({.threads = 64}, [] {
            if (simt::thread() < 32) simt::ballot(true);
          }).empty());
    CHECK(run({.blocks = 2, .threads = 1024}, [] { simt::sync_block(); }).empty());
  });
}

TEST_CASE("pack rounds to nearest, ties to even, and puts its first argument low") {
  CHECK(simt::pack<bf16>(1 + 0x1p-8F, 1 + 0x3p-8F) == 0x3F823F80U);
  CHECK(simt::pack<f16>(1 + 0x1p-11F, 1 + 0x3p-11F) == 0x3C023C00U);
  CHECK(simt::pack<f16>(0x1p-24F, -65520.0F) == 0xFC000001U);
  CHECK(simt::pack<bf16>(std::numeric_limits<float>::quiet_NaN(), 0) == 0x7FFFU);
}

TEST_CASE("exp2 flushes subnormal results") {
  CHECK(simt::exp2(3) == 8);
  CHECK(simt::exp2(-126) == 0x1p-126F);
  CHECK(simt::exp2(-126.5F) == 0);
  CHECK(simt::exp2(-std::numeric_limits<float>::infinity()) == 0);
  CHECK(std::isnan(simt::exp2(std::numeric_limits<float>::quiet_NaN())));
}

TEST_CASE("multiply rounds before a later addition") {
  const volatile float x = 1 + 0x1p-13F;  // Fused, the square would keep its 2^-26.
  CHECK(simt::multiply(x, x) - (1 + 0x1p-12F) == 0);
}

TEST_CASE("bits are counted and found") {
  CHECK(simt::count_bits(0x80000006U) == 3);
  CHECK(simt::lowest_bit(0x80000006U) == 1);
  CHECK(simt::lowest_bit(0) == -1);
}

TEST_CASE("mma keeps f16 subnormals, and adds to its accumulator") {
  const DeviceArray<float> out(32);
  CHECK(run({}, [to = out.data()] {
          const std::uint32_t tiny = simt::pack<f16>(0x1p-24F, 0x1p-24F);
          const std::uint32_t twos = simt::pack<f16>(2, 2);
          float c[4] = {0, 0, 0, 0x1p-19F};
          simt::mma<f16>(c, {tiny, tiny, tiny, tiny}, twos, twos);
          to[simt::thread()] = c[3];
        }).empty());
  CHECK(out.read() == std::vector<float>(32, 0x1p-18F));
}
