// demo: attention variants timed, then eviction on a real model.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/attn.hpp"
#include "attn/lab/table.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "evict_report.hpp"
#include "inputs.hpp"

namespace {

constexpr std::int64_t kHeads = 8;
constexpr std::int64_t kDim = 64;
constexpr std::int64_t kPrefillTokens = 2048;
constexpr std::int64_t kDecodeKeys = 32768;

struct Timing {
  std::string variant;
  double prefill_ms;
  double decode_ms;
};

template <class T>
attn::Tensor<T> noise(std::int64_t heads, std::int64_t tokens, int stream) {
  attn::Tensor<T> tensor({1, heads, tokens, kDim});
  for (std::int64_t i = 0; i < tensor.size(); ++i)
    tensor.data()[i] = T(4 * attn::detail::uniform(stream, i) - 2);
  return tensor;
}

template <class Work>
double best_ms(const Work& work) {
  constexpr int kRuns = 5;
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

template <class T = float, class S>
Timing time_variant(const attn::Cpu& cpu, std::string name, const S& spec, std::int64_t kv_heads = 2) {
  const auto q = noise<T>(kHeads, kPrefillTokens, 0);
  const auto k = noise<T>(kv_heads, kDecodeKeys, 1);
  const auto v = noise<T>(kv_heads, kDecodeKeys, 2);
  const auto prompt = [](const attn::Tensor<T>& tensor) { return tensor.view().slice(2, 0, kPrefillTokens); };
  attn::DenseCache<T> cache;
  cache.append(cpu, spec, k, v);
  return {std::move(name), best_ms([&] { attn::attend(cpu, spec, q, prompt(k), prompt(v)); }),
          best_ms([&] { attn::attend(cpu, spec, q.view().slice(2, 0, 1), cache); })};
}

std::vector<Timing> time_variants(const attn::Cpu& cpu) {
  const auto causal = attn::spec().mask(attn::mask::Causal{});
  const auto decay = [](float score, attn::Site s) {
    return score - 0.001F * static_cast<float>(s.q_pos - s.k_pos);
  };
  return {time_variant(cpu, "GQA, 2 KV heads", causal),
          time_variant(cpu, "MHA, 8 KV heads", causal, kHeads),
          time_variant(cpu, "MQA, 1 KV head", causal, 1),
          time_variant<attn::bf16>(cpu, "GQA in bf16", causal),
          time_variant(cpu, "GQA + RoPE", causal.position(attn::position::Rope{{.dim = kDim}})),
          time_variant(cpu, "GQA + ALiBi", causal.position(attn::position::Alibi{kHeads})),
          time_variant(cpu, "GQA + soft cap", causal.score(attn::score::SoftCap{30})),
          time_variant(cpu, "GQA + a user's modifier", causal.score(decay)),
          time_variant(cpu, "GQA + window of 256", attn::spec().mask(attn::mask::Window{256}))};
}

Json report_variants(const CommonFlags& common) {
  const attn::Cpu cpu{.threads = common.threads};
  const std::vector<Timing> timings = time_variants(cpu);
  attn::lab::Table table({"variant", "prefill ms", "vs first", "decode ms", "vs first"});
  Json list = Json::array();
  for (const Timing& row : timings) {
    table.add({row.variant, fixed(row.prefill_ms, 1), fixed(row.prefill_ms / timings[0].prefill_ms, 2) + "x",
               fixed(row.decode_ms, 3), fixed(row.decode_ms / timings[0].decode_ms, 2) + "x"});
    list.push_back({{"variant", row.variant}, {"prefill_ms", row.prefill_ms}, {"decode_ms", row.decode_ms}});
  }
  if (!common.json) {
    print(attn::detail::join("Causal attention, ", kHeads, " heads of ", kDim, ", on ", cpu.thread_count(),
                             " threads with ", attn::Cpu::isa(), "\n(prefill of ", kPrefillTokens,
                             " tokens; one decode step over ", kDecodeKeys, " cached keys)\n\n", table.text(),
                             "\n"));
  }
  return list;
}

struct Model {
  std::string name;
  std::filesystem::path folder;
};

/// The model that the user named, which is never replaced; else the default; else GPT-2; else none.
std::optional<Model> demo_model(const CommonFlags& common) {
  if (common.model) return Model{*common.model, model_folder(*common.model)};
  const std::string fallback = "openai-community/gpt2";
  for (const std::string& name : {model_name(common), fallback}) {
    try {
      return Model{name, model_folder(name)};
    } catch (const attn::lab::HubError& error) {
      note(error.what());
      if (name != fallback) note("falling back to ", fallback);
    }
  }
  note("the demo stops here, as eviction needs a model. Run it again online, or give --model a folder");
  return std::nullopt;
}

}  // namespace

void run_demo(const CommonFlags& common, const EvictFlags& flags) {
  Json report = {{"variants", report_variants(common)}};
  if (const auto model = demo_model(common))
    report["evict"] = report_eviction(model->name, model->folder, common, flags);
  if (common.json) print_json(report);
}
