// What the analysis measures cost beside the attention that they describe.
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "attn/analysis/all.hpp"
#include "variant.hpp"

namespace bench::analysis_bench {

namespace analysis = attn::analysis;
using Floats = attn::Tensor<float>;
using Input = attn::View<const float>;

/// The reference judges this many of the last queries.
constexpr std::int64_t kJudged = 2;

/// `use(backend, q, k, v, lse)` gives numbers for each query. The cost is `products` of attention's two.
template <class Use>
std::function<Work()> analysed(double products, const Use& use) {
  return [=] {
    const auto x = std::make_shared<Operands<float>>(Operands<float>::with_keys(kPrefill));
    const auto lse = std::make_shared<Floats>(attn::attend(attn::Cpu{}, causal(), x->q, x->k, x->v()).lse);
    Work work{.shape = kPrefill.text()};
    work.run = [=] { x->out = use(attn::Cpu{}, x->q, x->k, x->v(), *lse); };
    work.check = [=] {
      const auto last = [](const Floats& all) {
        return all.view().slice(2, kPrefill.queries - kJudged, kJudged);
      };
      const Floats expected = use(attn::Reference{}, last(x->q), x->k, x->v(), last(*lse));
      const Floats found = attn::to_host(last(x->out));
      for (std::int64_t i = 0; i < expected.size(); ++i) {
        if (std::fabs(found.data()[i] - expected.data()[i]) <= 1e-4F * expected.data()[i]) continue;
        attn::detail::fail<attn::Error>("a measure is ", found.data()[i], "; expected ", expected.data()[i]);
      }
      const auto pairs = static_cast<double>(kPrefill.heads * kPrefill.keys * (kPrefill.keys + 1)) / 2;
      return Cost{products * 2 * pairs * kPrefill.dim, static_cast<double>(x->q.bytes() + x->k.bytes())};
    };
    return work;
  };
}

std::function<Work()> measured(const analysis::Request<>& request) {
  return analysed(1, [request](const auto& backend, Input q, Input k, Input /*v*/, Input lse) {
    return analysis::measure(backend, causal(), q, k, lse, request).entropy;
  });
}

BENCH_CASES(analysis) {
  const auto add_case = [](const std::string& name, const std::function<Work()>& prepare) {
    add({.table = "cpu/analysis",
         .name = name,
         .prepare = prepare,
         .baseline = kPlainPrefill,
         .is_slow = true});
  };
  add_case("sparsity", measured({}));
  add_case("profile_and_map", measured({.distances = analysis::doubling_distances(kPrefill.keys),
                                        .heat_map = analysis::HeatMap{}}));
  add_case("top_64", measured({.top_k = 64}));
  add_case("compare", analysed(2, [](const auto& backend, Input q, Input k, Input /*v*/, Input /*lse*/) {
             return analysis::compare(backend, analysis::pattern(causal(), q, k),
                                      analysis::pattern(causal().scale(0.05), q, k))
                 .kl_divergence;
           }));
  add_case("ablate_4", analysed(2, [](const auto& backend, Input q, Input k, Input v, Input /*lse*/) {
             return analysis::ablation(backend, causal(), q, k, v, {0, 1, 2, 3});
           }));
}

}  // namespace bench::analysis_bench
