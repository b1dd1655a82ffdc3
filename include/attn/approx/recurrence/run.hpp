#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "attn/approx/form.hpp"
#include "attn/approx/recurrence/job.hpp"
#include "attn/approx/recurrence/loops.hpp"
#include "attn/approx/recurrence/masks.hpp"
#include "attn/approx/recurrence/schedule.hpp"
#include "attn/approx/recurrence/sweep.hpp"
#include "attn/approx/running_state.hpp"
#include "attn/core/error.hpp"
#include "attn/core/random.hpp"
#include "attn/ops/prepare.hpp"

// Checks what the three methods have in common, and hands the work to the backend's form of the recurrence.

namespace attn::detail::recurrence {

template <class C>
using CarriedFor = Carried<Real<typename C::Value>, typename C::Space>;

/// What only some calls have.
template <class C>
struct Extras {
  CarriedFor<C>* state = nullptr;
  View<const Real<typename C::Value>, typename C::Space> log_gates = {};
  const float* projection = nullptr;
};

inline void check_recipe(const char* operation, const Recipe& recipe) {
  if (recipe.form > approx::Form::Recurrent) {
    fail<ArgumentError>(operation, ": form is ", static_cast<int>(recipe.form),
                        "; expected Parallel, Chunked or Recurrent");
  }
  if (recipe.chunk < 1) {
    fail<ArgumentError>(operation, ": chunk is ", recipe.chunk, "; expected 1 or more tokens");
  }
}

template <class S, class C>
void check_policies(const char* operation, const S& spec, const C& call) {
  if (!decltype(call.modifiers)::kNone || !spec.parts().sinks.empty()) {
    fail<ArgumentError>(operation, ": the spec has ",
                        spec.parts().sinks.empty() ? "a score modifier or a position bias" : "sinks",
                        "; expected none, since this method forms no logits");
  }
  if (!kHasOnly<decltype(call.mask), mask::Causal, mask::CausalTopLeft, PaddingView, DocumentsView>) {
    fail<ArgumentError>(operation, ": the spec has a mask that running sums cannot follow; expected Causal, ",
                        "CausalTopLeft, Padding, Documents, or an intersection of those");
  }
  check_documents_whole(operation, spec.parts().mask, call.problem.batch);
}

/// The options of a call that goes on from `state`: its tokens sit after the earlier ones.
template <class S, class R, class Space>
Options<Space> continued(const char* operation, const S& spec, const Carried<R, Space>& state,
                         Options<Space> options) {
  const auto& parts = spec.parts();
  if (options.k_start || options.k_positions.given()) return options;
  options.k_start = state.position;
  const bool reads_positions = parts.rotation.pairing().dim > 0 ||
                               kHasAny<decltype(parts.mask), mask::Padding, mask::Documents> ||
                               options.q_start || options.q_positions.given();
  if (!state.position && reads_positions) {
    fail<ArgumentError>(operation, ": the state's last call had key_counts or k_positions, so its sequences ",
                        "may end apart; expected k_positions or k_start");
  }
  return options;
}

inline std::uint64_t fingerprint_of(const Recipe& recipe) {
  return fold_in(hash(static_cast<int>(recipe.map), recipe.identity), recipe.key_factor);
}

template <class S, class C>
void check_state(const char* operation, const Recipe& recipe, const S& spec, const C& call, bool is_causal,
                 const Shape& sums, const CarriedFor<C>& state) {
  if (!is_causal || kHasAny<decltype(call.mask), mask::CausalTopLeft>) {
    fail<ArgumentError>(operation, ": a state came with ", is_causal ? "CausalTopLeft" : "no mask::Causal",
                        "; expected Causal, since earlier queries cannot see later calls' keys");
  }
  if (follows_length(spec.parts().rotation)) {
    fail<ArgumentError>(operation, ": a state came with a rotation that follows the sequence's length; ",
                        "expected a fixed one, such as Rope::at_length, since sums cannot be rotated again");
  }
  if (!state.sums.given()) return;
  if (state.sums.shape() != sums) {
    fail<ShapeError>(operation, ": the state's sums are ", state.sums.shape(), " and this call's are ", sums,
                     "; expected the method, batch, KV heads and dims of its earlier calls");
  }
  if (state.method != fingerprint_of(recipe) || state.rotation != fingerprint(spec.parts().rotation)) {
    fail<ArgumentError>(operation, ": the state was made with another ",
                        state.method != fingerprint_of(recipe) ? "method, projection or scale" : "rotation",
                        "; expected that of its earlier calls");
  }
  const auto& keys = call.source.positions;
  if (keys.table.given() || call.q_positions.table.given()) return;
  const std::int64_t first_query =
      call.q_at_end ? keys.first + call.problem.keys - call.problem.queries : call.q_positions.first;
  if (call.problem.queries > 0 && (first_query < keys.first || call.problem.keys == 0)) {
    fail<ArgumentError>(operation, ": the first query is at position ", first_query, " and ",
                        call.problem.keys, " keys start at ", keys.first,
                        "; expected a key at or before each query, since a state cannot be wound back");
  }
}

/// The three forms differ in their chunks. Without a causal mask there is one form.
inline Recipe with_chunks_set(Recipe recipe, std::int64_t keys, bool is_causal) {
  constexpr std::int64_t kPlainChunk = 128;
  if (!is_causal) {
    recipe.form = approx::Form::Chunked;
    recipe.chunk = kPlainChunk;
  }
  if (is_causal && keys <= 1) recipe.form = approx::Form::Recurrent;
  if (recipe.form == approx::Form::Parallel) recipe.chunk = keys;
  if (recipe.form == approx::Form::Recurrent) recipe.chunk = 1;
  recipe.chunk = smaller(recipe.chunk, larger<std::int64_t>(keys, 1));
  return recipe;
}

template <class B, class S, class C>
void run(const char* operation, const B& backend, const S& spec, const C& call, const Recipe& recipe,
         const Extras<C>& extras, View<typename C::Value, typename C::Space> out) {
  using R = Real<typename C::Value>;
  using Space = typename C::Space;
  using Mask = decltype(call.mask);
  const Problem& p = call.problem;
  check_recipe(operation, recipe);
  check_policies(operation, spec, call);
  const bool by_position = recipe.map == FeatureMap::Identity || kHasAny<Mask, mask::Causal>;
  const bool is_causal = by_position || kHasAny<Mask, mask::CausalTopLeft>;
  const bool has_documents = kHasAny<Mask, DocumentsView>;

  CarriedFor<C> none;
  CarriedFor<C>& before = extras.state == nullptr ? none : *extras.state;
  CarriedFor<C> after;
  if constexpr (std::same_as<typename C::Source, DenseSource<typename C::Value, Space>>) {
    if (extras.state != nullptr) {
      const Shape sums{p.batch, p.kv_heads, recipe.features,
                       p.value_dim + (recipe.map == FeatureMap::Identity ? 0 : 1)};
      check_state(operation, recipe, spec, call, is_causal, sums, before);
      after.sums = unfilled<R>(backend, sums);
      after.peaks = unfilled<float>(backend, {p.batch, p.kv_heads});
      after.method = fingerprint_of(recipe);
      after.rotation = fingerprint(spec.parts().rotation);
      const auto& positions = call.source.positions;
      const bool ends_together =
          !call.source.counts.given() && !positions.table.given() && (before.position || positions.first > 0);
      after.position = ends_together ? std::optional(positions.first + p.keys) : std::nullopt;
    }
  }

  const auto order = schedule(operation, backend, call, by_position, is_causal || has_documents);
  const Job<R, Space> job{with_chunks_set(recipe, p.keys, is_causal),
                          p,
                          is_causal,
                          has_documents,
                          extras.log_gates,
                          extras.projection,
                          order.marks.data(),
                          order.reach.data(),
                          before.sums.data(),
                          before.peaks.data(),
                          after.sums.data(),
                          after.peaks.data()};
  if constexpr (HasKit<B>) {
    static_assert(!std::same_as<R, double>, "attn: double runs on attn::Reference alone");
    run_sweep(backend, call, job, out);
  } else {
    static_assert(!std::same_as<R, double> || std::same_as<Space, Host>,
                  "attn: double runs on attn::Reference alone");
    run_loops<std::conditional_t<std::same_as<Space, Host>, double, float>>(backend, call, job, out);
  }
  after.projection = std::move(before.projection);
  before = std::move(after);
}

}  // namespace attn::detail::recurrence
