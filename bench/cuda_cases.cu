// The cases on a GPU. bench/gpu compares its kernels with PyTorch's.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "attn/cuda.hpp"
#include "attn/lab/stopwatch.hpp"
#include "harness/attention.hpp"

namespace bench::cuda_cases {

using attn::bf16;
using attn::lab::detail::Stopwatch;

// The emulator, which only shows that these cases run, gets smaller ones.
#if defined(__CUDACC__)
constexpr std::int64_t kLength = 4096;
#else
constexpr std::int64_t kLength = 16;
#endif

struct alignas(16) Quad {
  float part[4];
};

/// Neighbouring threads read neighbouring 16 bytes. The memory holds zeros, so nothing is written.
struct ReadQuads {
  static constexpr int kEach = 8;

  Quad* memory;
  std::int64_t threads;

  ATTN_HD void operator()(std::int64_t thread) const {
    float sum = 0;
    for (int i = 0; i < kEach; ++i) {
      const Quad quad = memory[i * threads + thread];
      sum += quad.part[0] + quad.part[1] + quad.part[2] + quad.part[3];
    }
    if (sum != 0) memory[thread].part[0] = sum;
  }
};

template <class Queue>
double seconds_on(const attn::Cuda& cuda, const Queue& queue) {
  cuda.synchronise();
  Stopwatch watch;
  queue();
  cuda.synchronise();
  return watch.lap();
}

/// Tensor cores have no plain multiply-add, so the arithmetic's ceiling is cuBLAS's square product in `T`.
template <class T>
Ceilings gpu_ceilings(const attn::Cuda& cuda) {
  using Matrix = attn::Tensor<T, attn::Device>;
  const auto x = std::make_shared<const Matrix>(attn::to(cuda, noise<T>({kLength, kLength}, 1)));
  const auto y = std::make_shared<Matrix>(*x);
  const auto multiply = [=](double /*flops*/) {
    return 2.0 * kLength * kLength * kLength /
           seconds_on(cuda, [&] { cuda.matmul(x->view(), x->view(), y->view()); });
  };
  const auto read = [=](double bytes, int passes) {
    constexpr double kPerThread = ReadQuads::kEach * sizeof(Quad);
    const auto threads = static_cast<std::int64_t>(bytes / kPerThread) + 1;
    auto memory = attn::zeros<Quad>(cuda, {threads * ReadQuads::kEach});
    const double seconds = seconds_on(cuda, [&] {
      for (int pass = 0; pass < passes; ++pass) cuda.for_each(threads, 1, ReadQuads{memory.data(), threads});
    });
    return static_cast<double>(threads * passes) * kPerThread / seconds;
  };
  return {multiply, read};
}

template <class T = bf16, class S>
void add_case(const std::string& table, const std::string& name, const S& spec, const Size& size) {
  const auto prepare = [spec, size] {
    const attn::Cuda cuda;
    Work work = attention<T>(cuda, spec, size)();
    work.ceilings = gpu_ceilings<T>(cuda);
    return work;
  };
  add({table, name, prepare, name == "gqa_bf16" ? "" : table + "/gqa_bf16"});
}

void add_table(const std::string& table, std::int64_t queries, std::int64_t keys) {
  const Size gqa{32, 8, queries, keys};
  add_case(table, "gqa_bf16", causal(), gqa);
  add_case<attn::f16>(table, "gqa_f16", causal(), gqa);
  add_case<float>(table, "gqa", causal(), gqa);
  add_case(table, "mha_bf16", causal(), {32, 32, queries, keys});
  add_case(table, "mqa_bf16", causal(), {32, 1, queries, keys});
  add_case(table, "k_is_v_bf16", causal(), {32, 8, queries, keys, 128, 128, true});
  add_case(table, "mla_absorbed_bf16", causal(), absorbed_mla(queries, keys));
  add_case(table, "mla_expanded_bf16", causal(), {16, 16, queries, keys, 192, 128});
  add_case(table, "alibi_bf16", causal().position(attn::position::Alibi{32}), gqa);
  add_case(table, "window_bf16", attn::spec().mask(attn::mask::Window{keys / 8}), gqa);
  const auto documents =
      attn::mask::Documents::from_lengths({keys / 3, keys / 5, keys - keys / 3 - keys / 5});
  add_case(table, "documents_bf16", causal().mask(documents), gqa);
}

BENCH_CASES(cuda) {
  if (!attn::Cuda::available())
    return notes().push_back("Cuda was skipped: there is no GPU of sm_80 or later.");
  add_table("cuda/prefill", kLength, kLength);
  add_table("cuda/decode", 1, 16 * kLength);
}

}  // namespace bench::cuda_cases
