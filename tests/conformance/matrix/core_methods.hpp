#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "attn/reference/reference.hpp"
#include "conformance/matrix/plain_eviction.hpp"
#include "conformance/matrix/trace.hpp"

// H2O, SnapKV, L2-norm and StreamingLLM x MHA, MQA, GQA and MLA x sinusoidal, RoPE, NTK and YaRN, evicted
// once or always.

namespace matrix {

struct CoreCase {
  using Row = std::array<std::size_t, 4>;
  static constexpr Row kLevels{4, 4, 4, 2};

  explicit CoreCase(const Row& row)
      : method(static_cast<CoreMethod>(row[0])),
        layer{std::array{Position::Sinusoidal, Position::Rope, Position::Ntk, Position::Yarn}[row[2]],
              std::array{Heads::Mha, Heads::Mqa, Heads::Gqa, Heads::AbsorbedMla}[row[1]], Mask::Causal},
        always(row[3] == 1),
        text(attn::detail::join("method ", row[0], ", heads ", row[1], ", encoder ", row[2], ", always ",
                                row[3])) {}

  CoreMethod method;
  Case layer;
  bool always;
  std::string text;
};

template <class T, class B>
Trace run_core(const B& backend, const CoreCase& chosen) {
  namespace select = attn::select;
  Run<T, B> run(backend, chosen.layer, true);
  return run.with_layer([&](const auto& layer, const auto& text) {
    const auto with = [&](const auto& scorer) {
      const select::Share budget{0.35};  // of the prompt's 40 tokens
      const select::When when = chosen.always ? select::When::Always : select::When::Once;
      return trace_of(run, layer, text, layer.cache(attn::cache::Dense{}, scorer, budget, {.when = when}));
    };
    if (chosen.method == CoreMethod::H2O) return with(select::H2O{});
    if (chosen.method == CoreMethod::L2Norm) return with(select::L2Norm{});
    if (chosen.method == CoreMethod::SnapKv)
      return with(select::SnapKv{.window = PlainEviction::kWindow, .pool = PlainEviction::kPool});
    return with(select::StreamingLlm{.sinks = PlainEviction::kSinks});
  });
}

/// The backend only makes the weights and the embeddings.
inline Trace run_plainly(const CoreCase& chosen) {
  Run<double, attn::Reference> run({}, chosen.layer, true);
  return run.with_layer([&](const auto& layer, const auto& text) {
    std::optional<position::Rope> rope;
    if (const auto* const own = std::get_if<position::Rope>(&layer.spec().parts().rotation.chosen))
      rope = *own;
    PlainEviction model(plain::layer_of(layer.heads(), layer.weights(), rope), chosen.method, chosen.always);
    Trace trace;
    for (const Step step : kEvictionSteps) {
      trace.record(step, model(run.embedded(text, step), step.first));
      for (const auto& held : model.cache()) {
        trace.kept.emplace_back();
        for (const plain::Token& token : held)
          trace.kept.back().push_back(static_cast<std::int32_t>(token.position));
      }
    }
    return trace;
  });
}

}  // namespace matrix
