// Plain matrix products, which a ceiling must not fall below.
#pragma GCC diagnostic push
#if !defined(__clang__)  // GCC 12 warns about its own AVX-512 intrinsics in Eigen's product
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Core>
#pragma GCC diagnostic pop

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/lab/stopwatch.hpp"
#include "operands.hpp"
#include "results.hpp"

namespace bench {

Products measure_products(const Patience& patience) {
  using Matrix = Eigen::Map<Eigen::MatrixXf>;
  const Ceilings ceilings = cpu_ceilings();
  Products best;
  // Sizes grow while they are quick, so that any machine and any build reaches its best.
  double seconds = 0;
  for (std::int64_t n = 96; n <= 3072 && seconds < patience.seconds / 50; n *= 2) {
    auto x = noise<float>({n, n}, 1);
    auto w = noise<float>({n, n}, 2);
    attn::Tensor<float> ours({n, n});
    attn::Tensor<float> theirs({n, n});
    const auto flops = static_cast<double>(2 * n * n * n);
    for (int round = 0; round < 2 * patience.rounds; ++round) {
      best.ceiling = std::max(best.ceiling, ceilings.flops_per_second(flops));
      attn::lab::detail::Stopwatch watch;
      attn::Cpu{}.matmul(attn::detail::read_only(x), attn::detail::read_only(w), ours.view());
      best.attn = std::max(best.attn, flops / watch.lap());
      Matrix(theirs.data(), n, n).noalias() = Matrix(w.data(), n, n).transpose() * Matrix(x.data(), n, n);
      best.eigen = std::max(best.eigen, flops / watch.lap());
    }
    const auto agree = [](float a, float b) { return std::fabs(a - b) <= 1e-2F; };
    if (!std::equal(ours.begin(), ours.end(), theirs.begin(), agree)) {
      attn::detail::fail<attn::Error>("Cpu::matmul and Eigen differ on matrices of size ", n);
    }
    seconds = flops / best.best();
  }
  return best;
}

}  // namespace bench
