#include "attn/approx/retention.hpp"

#include <doctest/doctest.h>

#include <cstdint>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/plain_recurrence.hpp"
#include "support/tensors.hpp"

namespace retention_test {

namespace approx = attn::approx;
namespace mask = attn::mask;
namespace plain = plain_recurrence;
using approx::Form;
using plain::kForms;
using plain::Tokens;

auto rope(int dim = 4) { return attn::spec().position(attn::position::Rope{{.dim = dim}}); }

/// Tokens `first` to `first + count`, after those in the state.
template <class B, class S>
attn::Tensor<float> step(const B& backend, approx::Retention method, const S& spec, const Tokens& t,
                         std::int64_t first, std::int64_t count, approx::RunningState<float>& state,
                         const attn::Options<>& options = {}) {
  const auto part = [&](const attn::Tensor<float>& x) { return x.view().slice(2, first, count); };
  return approx::retain(backend, method, spec, part(t.q), part(t.k), part(t.v), part(t.log_gates), state,
                        options);
}

template <class B, class S>
attn::Tensor<float> whole(const B& backend, approx::Retention method, const S& spec, const Tokens& t,
                          const attn::Options<>& options = {}) {
  return approx::retain(backend, method, spec, t.q.view(), t.k.view(), t.v.view(), t.log_gates.view(),
                        options);
}

TEST_CASE("retention with gates of a half gives (1/8 + 2 * 2/4 + 3 * 3/2 - 4) / sqrt(2)") {
  for (const Form form : kForms) {
    CHECK(max_gap(whole(attn::Reference{}, {form, 3}, attn::spec(), plain::check_tokens()), {1.14905}) <
          1e-5);
    CHECK(max_gap(whole(attn::Cpu{}, {form, 3}, attn::spec(), plain::check_tokens()), {1.14905}) < 1e-5);
  }
}

TEST_CASE("retention's three forms match sums over pairs, with gates whose products underflow too") {
  plain::Model model = plain::retention();
  model.rope_dim = 4;
  for (const float decay : {0.05F, 200.0F}) {
    Tokens t = plain::tokens(70, 83, decay);
    t.log_gates(0, 1, 40) = -kInf;
    const auto expected = plain::run(model, t);
    for (const approx::Retention method :
         {approx::Retention{Form::Parallel}, {Form::Chunked, 7}, {Form::Chunked, 72}, {Form::Recurrent}}) {
      CAPTURE(decay);
      CAPTURE(method.chunk);
      CHECK(max_gap(whole(attn::Reference{}, method, rope(), t), expected) < 2e-6);
      CHECK(max_gap(whole(attn::Cpu{}, method, rope(), t), expected) < 2e-5);
    }
  }
}

TEST_CASE_TEMPLATE("a state carries retention through prefill, chunks and decoding", B, attn::Reference,
                   attn::Cpu) {
  const Tokens t = plain::tokens(30, 30);
  const auto masks =
      mask::Padding::left({30, 26}, 30) & mask::Documents::from_lengths({{11, 10, 9}, {20, 10}});
  plain::Model model = plain::retention();
  model.rope_dim = 4;
  model.sees = mask::Causal{} & masks;
  const auto expected = plain::run(model, t);
  for (const Form form : kForms) {
    approx::RunningState<float> state;
    std::int64_t first = 0;
    for (const std::int64_t count : {13, 0, 6, 1, 1, 1, 8}) {
      const auto out = step(B{}, {form, 4}, rope().mask(masks), t, first, count, state);
      CHECK(max_gap(out, expected.view().slice(2, first, count)) < 1e-5);
      first += count;
      CHECK(state.position() == first);
      CHECK(state.bytes() == 2 * 2 * (6 * 5 + 1) * 4);
    }
  }
}

TEST_CASE("threads that share one head change no bit of retention or of its state") {
  const std::int64_t n = 3300;
  const Tokens t{noise({1, 4, n, 16}, 1), noise({1, 1, n, 16}, 2), noise({1, 1, n, 3}, 3),
                 filled({1, 1, n}, -0.001)};
  approx::RunningState<float> states[3];
  for (const std::int64_t first : {0, 100}) {
    const std::int64_t count = first == 0 ? 100 : n - 100;
    const auto alone = step(attn::Cpu{.threads = 1}, {.chunk = 20}, rope(), t, first, count, states[0]);
    CHECK(same_bits(step(attn::Cpu{.threads = 3}, {.chunk = 20}, rope(), t, first, count, states[1]), alone));
    CHECK(same_bits(states[1].sums(), states[0].sums()));
    // The results are as large as 300.
    CHECK(max_gap(step(attn::Reference{}, {.chunk = 4}, rope(), t, first, count, states[2]), alone) < 2e-4);
  }
}

TEST_CASE("a call to retain that is refused says why, and leaves the state as it was") {
  const attn::Cpu cpu;
  const Tokens t = plain::tokens(8, 8);
  approx::RunningState<float> state;
  step(cpu, {}, rope(), t, 0, 4, state);
  const auto sums = state.sums();
  using attn::ArgumentError;

  Tokens bad = t;
  bad.log_gates(1, 0, 6) = 0.5F;
  check_error_line<ArgumentError>([&] { step(cpu, {}, rope(), bad, 4, 4, state); },
                                  {"log_gates holds 0.5 at token 2", "logarithm"});
  bad.log_gates = noise({2, 4, 8}, 1);
  check_error_line<attn::ShapeError>([&] { step(cpu, {}, rope(), bad, 4, 4, state); },
                                     {"log_gates is [2, 4, 4]", "[2, 2, 4]"});
  bad = t;
  bad.v = t.k;
  check_error_line<attn::ShapeError>([&] { step(cpu, {}, rope(), bad, 4, 4, state); },
                                     {"[2, 2, 6, 5]", "[2, 2, 6, 6]"});
  check_error_line<ArgumentError>([&] { step(cpu, {.chunk = 0}, rope(), t, 4, 4, state); }, {"chunk is 0"});
  check_error_line<ArgumentError>([&] { step(cpu, {}, rope(6), t, 4, 4, state); }, {"another rotation"});
  check_error_line<ArgumentError>([&] { step(cpu, {}, rope().scale(1), t, 4, 4, state); }, {"scale"});
  check_error_line<ArgumentError>([&] { step(cpu, {}, rope(), t, 4, 4, state, {.q_start = 0}); },
                                  {"position 0", "start at 4"});
  CHECK(state.position() == 4);
  CHECK(same_bits(state.sums(), sums));

  const auto counts = tensor<std::int32_t>({2}, {2, 1});
  step(cpu, {}, rope(), t, 4, 2, state, {.key_counts = counts});
  CHECK(!state.position());
  check_error_line<ArgumentError>([&] { step(cpu, {}, rope(), t, 6, 1, state); }, {"expected k_positions"});
}

}  // namespace retention_test
