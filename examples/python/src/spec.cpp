#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "attn/position/alibi.hpp"
#include "attn/score/all.hpp"
#include "bindings.hpp"

namespace attn::python::detail {
namespace {

template <class M>
Handle modifier_handle(M given) {
  return to_handle(AnyModifier::of(std::move(given)));
}

Steps steps_in(const std::vector<Handle>& handles) {
  Steps made;
  for (const Handle& handle : handles) made.steps.push_back(from_handle<AnyModifier>(handle));
  return made;
}

template <class T>
T in_or_empty(const MaybeHandle& handle) {
  return handle ? from_handle<T>(*handle) : T();
}

Handle make_bias(const Array& table) {
  return with_element(table, [&]<class T>(T /*element*/) {
    const score::Bias<T> bias(view_of<const T>(table));
    return to_handle(MaybeBias{{{AnyModifier::of(bias)}}, bias.shape()});
  });
}

Handle make_t5(const Array& table, bool bidirectional, std::int64_t max_distance) {
  const position::T5Bias t5(view_of<const double>(table), {bidirectional, max_distance});
  return to_handle(MaybeT5{{{AnyModifier::of(t5)}}, t5});
}

Handle make_spec(const MaybeHandle& rotation, const MaybeHandle& mask, const std::vector<Handle>& before_bias,
                 const MaybeHandle& bias, const std::vector<Handle>& after_bias,
                 const std::vector<Handle>& alibis, const MaybeHandle& t5, const MaybeArray& sinks,
                 std::optional<double> scale, double rate, std::uint64_t seed) {
  AnySpec made({in_or_empty<AnyRotation>(rotation),
                mask ? from_handle<AnyMask>(*mask) : AnyMask::of(attn::detail::NoMask{}),
                {{steps_in(before_bias), in_or_empty<MaybeBias>(bias)}, steps_in(after_bias)},
                {steps_in(alibis), in_or_empty<MaybeT5>(t5)}});
  if (sinks) made = made.score(score::Sinks(view_of<const double>(sinks)));
  if (scale) made = made.scale(*scale);
  return to_handle(made.dropout({.rate = rate, .seed = seed}));
}

Handle make_settings(int threads, bool batch_invariant, std::optional<std::int64_t> q_start,
                     std::optional<std::int64_t> k_start, const MaybeArray& q_positions,
                     const MaybeArray& k_positions, const MaybeArray& key_counts,
                     std::optional<std::int64_t> length) {
  using Entry = const std::int32_t;
  return to_handle(Settings{Compiled({.threads = threads, .batch_invariant = batch_invariant}),
                            {q_start, k_start, view_of<Entry>(q_positions), view_of<Entry>(k_positions),
                             view_of<Entry>(key_counts), length}});
}

}  // namespace

void bind_spec(nb::module_& m) {
  m.def("soft_cap", [](float cap) { return modifier_handle(score::SoftCap{cap}); });
  m.def("temperature", [](float divisor) { return modifier_handle(score::Temperature{divisor}); });
  m.def("alibi_slopes", [](std::int64_t heads) { return position::Alibi(heads).slopes(); });
  m.def("alibi", [](const std::vector<double>& slopes) {
    return modifier_handle(position::Alibi::from_slopes(slopes));
  });
  m.def("bias", make_bias);
  m.def("t5_bias", make_t5);
  m.def("spec", make_spec);
  m.def("settings", make_settings);
}

}  // namespace attn::python::detail
