// Every pair of position encoder, head variant, mask, element type and score modifier, in a layer's prefill
// and cached decode, against the reference in double.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "attn/reference/reference.hpp"
#include "conformance/matrix/cases.hpp"
#include "conformance/matrix/errors.hpp"
#include "conformance/matrix/layers.hpp"
#include "conformance/matrix/pairwise.hpp"
#include "support/tensors.hpp"

namespace matrix {
namespace {

constexpr std::size_t kAxes = 5;
using Row = Pairwise<kAxes>::Row;

template <class Axis>
constexpr auto kCount = static_cast<std::size_t>(Axis::Count);
constexpr Row kLevels{kCount<Position>, kCount<Heads>, kCount<Mask>, kCount<Element>, kCount<Score>};

Case case_of(const Row& row) {
  return {static_cast<Position>(row[0]), static_cast<Heads>(row[1]), static_cast<Mask>(row[2]),
          static_cast<Element>(row[3]), static_cast<Score>(row[4])};
}

std::string text_of(const Row& row) {
  return attn::detail::join("position ", row[0], ", heads ", row[1], ", mask ", row[2], ", element ", row[3],
                            ", score ", row[4], " in cases.hpp");
}

bool is_refused_row(const Row& row) { return is_refused(case_of(row)); }

const std::vector<Row>& covering_rows() {
  static const std::vector<Row> rows = Pairwise<kAxes>::rows(kLevels, is_refused_row);
  return rows;
}

/// It shares neither the cache nor MLA's absorbed form with the subject. Only top-left alignment needs a
/// cache, as its decoding is not meant to equal prefill.
attn::Tensor<double> run_reference(Case chosen) {
  if (chosen.heads == Heads::AbsorbedMla) chosen.heads = Heads::ExpandedMla;
  return Run<double, attn::Reference>({}, chosen, chosen.mask == Mask::CausalTopLeft).outputs();
}

}  // namespace

TEST_CASE("the matrix holds every pair but grouped RoPE on one KV head, which is refused") {
  std::vector<Row> missing;
  for (std::size_t first = 0; first < kAxes; ++first) {
    for (std::size_t second = first + 1; second < kAxes; ++second) {
      for (std::size_t pair = 0; pair < kLevels[first] * kLevels[second]; ++pair) {
        Row wanted{};
        wanted[first] = pair / kLevels[second];
        wanted[second] = pair % kLevels[second];
        const auto holds = [&](const Row& row) {
          return row[first] == wanted[first] && row[second] == wanted[second];
        };
        if (std::none_of(covering_rows().begin(), covering_rows().end(), holds)) missing.push_back(wanted);
      }
    }
  }
  CHECK(missing.size() == 3);
  for (const Row& row : missing) {
    INFO(text_of(row));
    CHECK(is_refused_row(row));
    CHECK_THROWS_WITH_AS(
        run_subject(case_of(row)),
        "position::GroupedRope: groups is 2 and there are 1 KV heads; expected them to divide "
        "evenly among the groups",
        attn::ShapeError);
  }
}

TEST_CASE("each position encoder, mask and modifier of the matrix gives outputs of its own" *
          doctest::test_suite("long")) {
  for (const std::size_t axis : {0U, 2U, 4U}) {
    std::vector<attn::Tensor<double>> earlier;
    for (Row row{}; row[axis] < kLevels[axis]; ++row[axis]) {
      INFO(text_of(row));
      const auto outputs = run_subject(case_of(row));
      for (const auto& other : earlier) CHECK(worst_error(outputs, other) > 2 * allowed_error(Element::Bf16));
      earlier.push_back(outputs);
    }
  }
}

TEST_CASE("every row of the matrix matches the reference" * doctest::test_suite("long")) {
  for (const Row& row : covering_rows()) {
    INFO(text_of(row));
    const Case chosen = case_of(row);
    CHECK(worst_error(run_subject(chosen), run_reference(chosen)) <= allowed_error(chosen.element));
  }
}

}  // namespace matrix
