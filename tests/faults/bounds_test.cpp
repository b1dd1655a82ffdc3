#include <doctest/doctest.h>

#include <cstdint>
#include <numeric>

#include "faults/fixture.hpp"

namespace faults::bounds {

double mean_per_query(const attn::Tensor<float>& x, std::int64_t queries) {
  return std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(queries);
}

// Every query's weights sum to 1, which fixes the results. The sanitizers see the rest.
TEST_CASE("the kernels stay within tensors that end inside a register, a tile and a segment") {
  struct Sizes {
    std::int64_t heads, queries, keys, dim, value_dim;
  };
  const attn::Cpu cpu{.threads = 2};
  for (const Sizes& n :
       {Sizes{1, 1, 1, 4, 1}, Sizes{3, 1, 1001, 17, 5}, Sizes{4, 1, 193, 64, 64}, Sizes{1, 2, 131, 128, 128},
        Sizes{2, 3, 67, 5, 33}, Sizes{1, 77, 99, 19, 7}, Sizes{5, 13, 13, 33, 17}}) {
    INFO(n.heads << " heads, " << n.queries << " queries, " << n.keys << " keys");
    const auto q = noise({1, n.heads, n.queries, n.dim}, 1);
    const auto k = noise({1, 1, n.keys, n.dim}, 2);
    const auto v = filled({1, 1, n.keys, n.value_dim}, 1);
    const auto result = attn::attend(cpu, own_spec(), q, k, v);
    const auto ones = filled(result.out.shape(), 1);
    CHECK(max_gap(result.out, ones) < 1e-5);
    CHECK(mean_per_query(attn::key_mass(cpu, own_spec(), q, k, result.lse), n.queries) == doctest::Approx(1));
    const auto grads = attn::backward(cpu, own_spec(), q, k, v, result, ones);
    CHECK(mean_per_query(grads.v, n.queries * n.heads * n.value_dim) == doctest::Approx(1));
  }
}

}  // namespace faults::bounds
