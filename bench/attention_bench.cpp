// Plain causal attention: its shapes, head variants and element types.
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "variant.hpp"

namespace bench::attention_bench {

using attn::bf16;
using attn::f16;

template <class T = float>
std::function<Work()> plain(const Size& size, const attn::Cpu& cpu = {}) {
  return attention<T>(cpu, causal(), size);
}

#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
constexpr Targets kBf16Prefill{.most_ratio = 1 / 1.5};
#else
constexpr Targets kBf16Prefill{};
#endif

/// The weights that `key_mass` sums come to 1 for each query. The reference checks the last keys' sums, which
/// only the last queries add to.
Work key_mass() {
  constexpr std::int64_t kChecked = 16;
  const attn::Cpu cpu;
  const auto data = std::make_shared<Operands<float>>(Operands<float>::with_keys(kPrefill));
  const auto lse =
      std::make_shared<attn::Tensor<float>>(attn::attend(cpu, causal(), data->q, data->k, data->v()).lse);
  const auto mass = std::make_shared<attn::Tensor<float>>(attn::Shape{1, kPrefill.kv_heads, kPrefill.keys});
  Work work{.shape = kPrefill.text()};
  work.run = [=] { attn::key_mass_into(cpu, causal(), data->q, data->k, *lse, *mass); };
  work.check = [=] {
    const std::int64_t first = kPrefill.queries - kChecked;
    const auto expected =
        attn::key_mass(attn::Reference{}, causal(), data->q.view().slice(2, first, kChecked), data->k,
                       lse->view().slice(2, first, kChecked));
    const auto expect = [](double got, double wanted, const std::string& what) {
      if (std::fabs(got / wanted - 1) <= 1e-5) return;
      attn::detail::fail<attn::Error>(what, " is ", got, "; expected ", wanted);
    };
    for (std::int64_t head = 0; head < kPrefill.kv_heads; ++head) {
      double total = 0;
      for (std::int64_t key = 0; key < kPrefill.keys; ++key) {
        total += (*mass)(0, head, key);
        if (key >= first) expect((*mass)(0, head, key), expected(0, head, key), "a key's mass");
      }
      expect(total, kPrefill.queries, "a head's mass");
    }
    constexpr std::int64_t kPairs = kPrefill.heads * kPrefill.keys * (kPrefill.keys + 1) / 2;
    return Cost{2 * kPairs * kPrefill.dim, static_cast<double>(data->q.bytes() + data->k.bytes())};
  };
  return work;
}

BENCH_CASES(prefill) {
  const std::string table = "cpu/prefill";
  add({table, "gqa_4k", plain(kPrefill), {}, {.least_share = 0.85}});
  add({table, "gqa_4k_bf16", plain<bf16>(kPrefill), kPlainPrefill, kBf16Prefill});
  add({table, "gqa_4k_f16", plain<f16>(kPrefill), kPlainPrefill});
  add({table, "batch_invariant", plain(kPrefill, {.batch_invariant = true}), kPlainPrefill});
  add({table, "key_mass", key_mass, kPlainPrefill});
  add({table, "dim_64", plain(prefill(9, 3, 4096, 64)), {}, {.least_share = 0.8}});
  add({table, "long_32k", plain(prefill(2, 1, 32768)), {}, {.least_share = 0.8}});
  add({table, "short_512", plain(prefill(32, 8, 512)), {}, {.least_share = 0.65}});
  add({table, "short_64", plain(prefill(32, 8, 64))});
  add({table,
       "subnormal_keys",
       attention(attn::Cpu{}, causal(), prefill(32, 8, 64), 1e-40F),
       table + "/short_64",
       {.most_ratio = 1.2}});
}

BENCH_CASES(decode) {
  const std::string table = "cpu/decode";
  const auto add_types = [&](const std::string& name, const Size& size, double share) {
    const std::string fp32 = table + '/' + name;
    add({table, name, plain(size), {}, {.least_share = share}});
    add({table, name + "_bf16", plain<bf16>(size), fp32, {.least_share = share}});
    add({table, name + "_f16", plain<f16>(size), fp32});
  };
  add_types("mha", decode(32, 32, 16384), 0.85);
  add_types("gqa", decode(32, 8, 65536), 0.85);
  add({table, "gqa_8_heads", plain(kDecode)});
  add({table, "batch_invariant", plain(kDecode, {.batch_invariant = true}), kPlainDecode});
  add({table, "mqa", plain(decode(32, 1, 262144)), {}, {.least_share = 0.65}});
  add({table, "mla_absorbed", plain(absorbed_mla(1, 65536)), {}, {.least_share = 0.65}});
  add({table, "small_call", plain(decode(8, 8, 128, 64)), {}, {.no_allocation = true}});
}

/// Sinks are run-time values, so they share this file's kernel.
BENCH_CASES(sinks) {
  add_variant("scores", "sinks", causal().score(attn::score::Sinks{noise<float>({8}, 4)}));
}

/// As in speculative decoding, and in the last chunk of a prompt.
BENCH_CASES(few_queries) {
  for (const std::int64_t queries : {2, 4, 8, 16, 64}) {
    Size size = kDecode;
    size.queries = queries;
    add({"cpu/few_queries", std::to_string(queries), plain(size), kPlainDecode});
  }
}

/// The attention of a layer of 16 heads. Its projections, and expanded MLA's expansion, are not timed.
BENCH_CASES(heads) {
  const auto add_table = [](const std::string& table, std::int64_t queries, std::int64_t keys) {
    const std::string mha = table + "/mha";
    add({table, "mha", plain({16, 16, queries, keys})});
    add({table, "gqa", plain({16, 4, queries, keys}), mha});
    add({table, "mqa", plain({16, 1, queries, keys}), mha});
    add({table, "k_is_v", plain({16, 4, queries, keys, 128, 128, true}), mha});
    add({table, "mla_absorbed", plain(absorbed_mla(queries, keys)), mha});
    add({table, "mla_expanded", plain({16, 16, queries, keys, 192, 128}), mha});
  };
  add_table("cpu/heads/prefill", 1024, 1024);
  add_table("cpu/heads/decode", 1, 16384);
}

/// The smaller case of each pair moves 64 MiB, which is beyond most processors' caches.
BENCH_CASES(scaling) {
  const std::string table = "cpu/scaling";
  add({table, "prefill", plain(prefill(16, 16, 2048)), {}, {}, true});
  add({table, "prefill_x10", plain(prefill(16, 16, 20480)), table + "/prefill", {.most_ratio = 110}, true});
  add({table, "decode", plain(decode(32, 8, 8192))});
  add({table, "decode_x10", plain(decode(32, 8, 81920)), table + "/decode", {.most_ratio = 11}});
}

/// The reference cannot judge itself, so `Cpu` must pass the same check first.
template <class T>
void add_reference(const std::string& name, const Size& size) {
  const auto prepare = [size] {
    const Work other = plain<T>(size)();
    other.run();
    other.check();
    return attention<T>(attn::Reference{}, causal(), size)();
  };
  add({"reference", name + "_on_cpu", plain<T>(size)});
  add({"reference", name, prepare, "reference/" + name + "_on_cpu"});
}

BENCH_CASES(reference) {
  add_reference<float>("prefill", prefill(8, 2, 128, 64));
  add_reference<float>("decode", decode(8, 2, 1024, 64));
  add_reference<bf16>("decode_bf16", decode(8, 2, 1024, 64));
}

}  // namespace bench::attention_bench
