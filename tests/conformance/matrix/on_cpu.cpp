// `Cpu` as the matrix's subject. Its cases of eviction are here too, where they share its compiled kernels.
#include <doctest/doctest.h>

#include <cstddef>

#include "attn/cpu/cpu.hpp"
#include "attn/reference/reference.hpp"
#include "conformance/matrix/core_methods.hpp"
#include "conformance/matrix/layers.hpp"
#include "conformance/matrix/selectors.hpp"

namespace matrix {

attn::Tensor<double> run_subject(const Case& chosen) { return run_on(attn::Cpu{}, chosen); }

TEST_CASE("all 64 core methods, heads and encoders match the reference and a plain model, once and always") {
  for (std::size_t i = 0; i < 128; ++i) {
    const CoreCase chosen({i / 32, i / 8 % 4, i / 2 % 4, i % 2});
    INFO(chosen.text);
    const Trace plain = run_plainly(chosen);
    const Trace exact = run_core<double>(attn::Reference{}, chosen);
    const Trace got = run_core<float>(attn::Cpu{}, chosen);
    CHECK(exact.kept == plain.kept);
    CHECK(exact.error_from(plain) < 1e-12);
    CHECK(got.kept == exact.kept);
    CHECK(got.error_from(exact) <= allowed_error(Element::Float));
  }
}

TEST_CASE("every pair of selector, budget, head variant, encoder and storage matches the reference") {
  check_selector_pairs(attn::Cpu{});
}

}  // namespace matrix
