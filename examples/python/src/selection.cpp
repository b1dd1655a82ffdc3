#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "attn/select/all.hpp"
#include "attn/select/detail/any_scorer.hpp"
#include "bindings.hpp"

namespace attn::python::detail {
namespace {

using AnyScorer = attn::detail::AnyScorer<Compiled>;
using select::AnyBudget;

/// Scores that Python has worked out.
struct GivenScores {
  Tensor<float> given;
  select::Protected safe;

  static Needs needs() { return {.keys_and_values = false}; }
  select::Protected protect(std::int64_t /*budget*/) const { return safe; }
  Tensor<float> scores(const Compiled& /*backend*/, const select::Evidence<float>& /*evidence*/) const {
    return given;
  }
};

template <class Scorer>
Handle scorer_handle(Scorer scorer) {
  return to_handle(AnyScorer::of(std::move(scorer)));
}

Handle make_fast_gen(const std::vector<Integers>& kinds, double recovery, double frequent, double local) {
  select::FastGen scorer{{}, recovery, frequent, local};
  for (const Integers& text : kinds) {
    auto& row = scorer.kinds.emplace_back();
    for (const std::int64_t kind : text) row.push_back(static_cast<select::TokenKind>(kind));
  }
  return scorer_handle(std::move(scorer));
}

void bind_scorers(nb::module_& m) {
  using std::int64_t;
  m.def("h2o", [] { return scorer_handle(select::H2O{}); });
  m.def("snap_kv", [](int64_t window, int64_t pool, bool max_pool) {
    return scorer_handle(select::SnapKv{window, pool, max_pool});
  });
  m.def("l2_norm", [](int64_t whole_layers) { return scorer_handle(select::L2Norm{whole_layers}); });
  m.def("streaming_llm", [](int64_t sinks) { return scorer_handle(select::StreamingLlm{sinks, false}); });
  m.def("vatp", [](int64_t sinks, std::optional<int64_t> recent, int64_t history) {
    return scorer_handle(select::Vatp{sinks, recent.value_or(select::Vatp::kHalfOfBudget), history});
  });
  m.def("tova", [] { return scorer_handle(select::Tova{}); });
  m.def("key_diff", [] { return scorer_handle(select::KeyDiff{}); });
  m.def("expected_attention", [](int64_t sinks, int64_t future) {
    return scorer_handle(select::ExpectedAttention{sinks, future});
  });
  m.def("fast_gen", make_fast_gen);
  m.def("recency", [] { return scorer_handle(select::Recency{}); });
  m.def("random", [](std::uint64_t seed) { return scorer_handle(select::Random{seed}); });
  m.def("protected_like", [](const Handle& scorer, const Handle& method) {
    return scorer_handle(
        select::ProtectedLike{from_handle<AnyScorer>(scorer), from_handle<AnyScorer>(method)});
  });
  m.def("given", [](const Array& scores, int64_t first, int64_t last) {
    return scorer_handle(GivenScores{to_host(view_of<const float>(scores)), {first, last}});
  });
  m.def("needs_mass", [](const Handle& scorer) { return from_handle<AnyScorer>(scorer).needs().mass; });
  m.def("needs_queries",
        [](const Handle& scorer) { return from_handle<AnyScorer>(scorer).needs().queries > 0; });
}

void bind_budgets(nb::module_& m) {
  m.def("count", [](std::int64_t count) { return to_handle(AnyBudget(select::Count{count})); });
  m.def("share", [](double kept) { return to_handle(AnyBudget(select::Share{kept})); });
  m.def("no_budget", [] { return to_handle(AnyBudget(select::NoBudget{})); });
  m.def("pyramid", [](const Handle& base, std::int64_t layers, double steepness) {
    return to_handle(AnyBudget(select::Pyramid{from_handle<AnyBudget>(base), layers, steepness}));
  });
  m.def("ada_kv", [](const Handle& base, double safeguard) {
    return to_handle(AnyBudget(select::AdaKv{from_handle<AnyBudget>(base), safeguard}));
  });
}

/// With a budget, the survivors' indices and counts; without one, the scores.
nb::object score_or_choose(const Handle& spec, const Handle& settings, const Array& k, const Array& v,
                           const MaybeArray& queries, const MaybeArray& mass, const Handle& scorer,
                           const MaybeHandle& budget, std::optional<std::int32_t> layer) {
  const AnySpec& policies = from_handle<TrainingSpec>(spec).without_dropout();
  const auto& on = from_handle<Settings>(settings);
  const auto& method = from_handle<AnyScorer>(scorer);
  const char* const name = budget ? "choose" : "score";
  auto evidence = without_gil([&] {
    Options<Host> options = on.options;
    options.q_start = 0;  // no query is placed, but a table of positions is refused without this
    return attn::detail::open_evidence(
        name, on.backend,
        attn::detail::make_source(name, options, view_of<const float>(k), view_of<const float>(v)),
        method.needs(), select::Observed<float>{view_of<const float>(queries), view_of<const float>(mass)});
  });
  if (!budget) {
    return to_numpy(without_gil(
        [&] { return attn::detail::gather_and_score(on.backend, policies, evidence, method, layer); }));
  }
  const auto& limit = from_handle<AnyBudget>(*budget);
  auto kept = without_gil(
      [&] { return attn::detail::choose_from(name, on.backend, policies, evidence, method, limit, layer); });
  return nb::make_tuple(to_numpy(std::move(kept.indices)), to_numpy(std::move(kept.counts)));
}

nb::object top_k_of(const Handle& settings, const Array& scores, std::int64_t budget, std::int64_t first,
                    std::int64_t last) {
  const auto& on = from_handle<Settings>(settings);
  return to_numpy(without_gil([&] {
    return select::top_k(on.backend, view_of<const float>(scores), budget, {first, last});
  }));
}

}  // namespace

void bind_selection(nb::module_& m) {
  bind_scorers(m);
  bind_budgets(m);
  m.def("score_or_choose", score_or_choose);
  m.def("top_k", top_k_of);
}

}  // namespace attn::python::detail
