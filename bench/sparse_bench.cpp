// Top-k, hierarchical and routed attention, against exact causal attention.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

#include "attn/approx/routing.hpp"
#include "attn/approx/top_k.hpp"
#include "last_rows.hpp"
#include "variant.hpp"

namespace bench::sparse_bench {

namespace approx = attn::approx;

constexpr Size kLong = prefill(2, 1, 32768);

/// The most keys whose logits a query must have, and whose values.
struct Reach {
  std::int64_t keys;
  std::int64_t values = keys;
};

/// A query's own region may hold just its key.
constexpr std::int64_t keys_in(std::int64_t regions, std::int64_t width) { return (regions - 1) * width + 1; }

Cost cost(const Size& size, Reach reach) {
  double products = 0;
  for (std::int64_t seen = 1; seen <= size.queries; ++seen)
    products += static_cast<double>(std::min(seen, reach.keys) * size.dim +
                                    std::min(seen, reach.values) * size.value_dim);
  const auto tokens = static_cast<double>(size.heads * size.queries + size.kv_heads * size.keys);
  return {2 * static_cast<double>(size.heads) * products,
          tokens * static_cast<double>(size.dim + size.value_dim) * sizeof(float)};
}

template <class Method>
std::function<Work()> prefill_by(const Method& method, const Size& size, Reach reach) {
  return [=] {
    const auto in = std::make_shared<Operands<float>>(Operands<float>::with_keys(size));
    Work work{.shape = size.text()};
    work.reset = [in] { in->out = {}; };
    work.run = [method, in] {
      in->out = approx::attend(attn::Cpu{}, method, causal(), in->q, in->k, in->v());
    };
    work.check = [method, size, reach, in] {
      const auto last = in->q.view().slice(2, size.queries - 1, 1);
      check_last_rows(in->out, approx::attend(attn::Reference{}, method, causal(), last, in->k, in->v()));
      return cost(size, reach);
    };
    return work;
  };
}

/// Random weights spread the queries over the regions, as a balanced router would.
approx::Routing<> untrained_router() {
  approx::Routing<> router;
  auto hidden = noise<float>({64, kLong.dim}, 4);
  auto logits = noise<float>({kLong.keys / router.region, 64}, 5);
  for (auto* weights : {&hidden, &logits}) {
    for (float& weight : *weights) weight /= 8;
  }
  router.hidden = {hidden};
  router.logits = {logits};
  return router;
}

BENCH_CASES(sparse) {
  const auto add_long = [](const char* name, const auto& method, Reach reach, Targets targets = {}) {
    add({"cpu/sparse/32k", name, prefill_by(method, kLong, reach), "cpu/prefill/long_32k", targets, true});
  };
  add_long("hierarchical", approx::Hierarchical{}, {keys_in(16, 256)}, {.most_ratio = 0.5});
  add_long("routing", untrained_router(), {keys_in(4, 256)}, {.most_ratio = 0.5});
  add_long("top_256", approx::TopK{}, {kLong.keys, 256});
  add_long("top_256_coarse", approx::TopK{.coarse = {{.keep = 32, .region = 64}}}, {keys_in(32, 64), 256});
  add_long("top_32", approx::TopK{.keep = 32}, {kLong.keys, 32});
  add_long("top_32_coarse", approx::TopK{.keep = 32, .coarse = {{.keep = 8, .region = 64}}},
           {keys_in(8, 64), 32});

  add({"cpu/sparse/4k", "hierarchical_4",
       prefill_by(approx::Hierarchical{.keep = 4}, kPrefill, {keys_in(4, 256)}), kPlainPrefill});
  add({"cpu/sparse/4k", "top_32", prefill_by(approx::TopK{.keep = 32}, kPrefill, {kPrefill.keys, 32}),
       kPlainPrefill});
}

}  // namespace bench::sparse_bench
