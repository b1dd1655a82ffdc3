// `attn::testing::check` passes sound policies, and tells each planted fault from the others.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>

#include "attn/attn.hpp"
#include "attn/testing/check.hpp"
#include "support/tensors.hpp"

namespace testing_test {

using attn::testing::Check;

/// One spec type carries every fault, so that the kernels compile once.
enum class Planted : std::uint8_t {
  Nothing,
  TwoSided,
  EmptyTooSoon,
  FullTooSoon,
  FullForOneHead,
  MaskReadsQueryIndex,
  MaskReadsKeyIndex,
  ScoreReadsQueryIndex,
  ScoreIsNan,
  ScoreReadsQueryCount,
  Sharpens,
  AngleIsNan,
  AngleFollowsLength,
  AngleHidesThatItFollowsLength
};

struct PlantedMask {
  Planted fault;
  std::int32_t width;

  bool operator()(attn::Site s) const {
    const std::int32_t query = fault == Planted::MaskReadsQueryIndex ? s.q_index : s.q_pos;
    const std::int32_t key = fault == Planted::MaskReadsKeyIndex ? s.k_index : s.k_pos;
    return query - key < width && (fault == Planted::TwoSided || key <= query);
  }

  attn::Coverage classify(const attn::TileBounds& tile) const {
    if (fault == Planted::MaskReadsQueryIndex || fault == Planted::MaskReadsKeyIndex)
      return attn::Coverage::Partial;
    if (fault == Planted::FullForOneHead && tile.batch == 1 && tile.kv_head == 1) return attn::Coverage::Full;
    if (tile.q_pos.min - tile.k_pos.max >= width - (fault == Planted::EmptyTooSoon ? 1 : 0))
      return attn::Coverage::Empty;
    const bool within = tile.q_pos.max - tile.k_pos.min < width + (fault == Planted::FullTooSoon ? 1 : 0);
    return within && tile.k_pos.max <= tile.q_pos.min ? attn::Coverage::Full : attn::Coverage::Partial;
  }
};

struct PlantedScore {
  Planted fault;
  float slope = 0.01F;

  float operator()(float score, attn::Site s) const {
    if (fault == Planted::ScoreIsNan && s.q_pos == 9 && s.k_pos == 4) return kNan;
    const std::int32_t query = fault == Planted::ScoreReadsQueryIndex ? s.q_index : s.q_pos;
    return score * (fault == Planted::Sharpens ? 50.0F : 1.0F) - slope * static_cast<float>(query - s.k_pos);
  }

  template <class B>
  PlantedScore bind(const B& /*backend*/, const attn::Problem& problem) const {
    if (problem.heads > 4) throw attn::ShapeError("PlantedScore: more than 4 heads");
    return {fault,
            fault == Planted::ScoreReadsQueryCount ? slope * static_cast<float>(problem.queries) : slope};
  }
};

struct PlantedRotation {
  Planted fault;
  double stretch = 1;

  static attn::Pairing pairing() { return {.dim = 8}; }
  bool follows_length() const { return fault == Planted::AngleFollowsLength; }

  double angle(int pair, int position) const {
    return fault == Planted::AngleIsNan && position == 7 ? std::nan("") : position / (stretch * (1 + pair));
  }

  template <class B>
  PlantedRotation bind(const B& /*backend*/, const attn::Problem& problem) const {
    const bool follows = follows_length() || fault == Planted::AngleHidesThatItFollowsLength;
    return {fault, follows && problem.length > 100 ? static_cast<double>(problem.length) / 100 : 1};
  }
};

auto planted(Planted fault, std::int32_t width = 40) {
  return attn::spec()
      .position(PlantedRotation{fault})
      .mask(PlantedMask{fault, width})
      .score(PlantedScore{fault});
}

constexpr attn::testing::Options kShortText{.batch = 1, .heads = 2, .tokens = 150};

attn::testing::Report check_planted(Planted fault, const attn::testing::Options& options = kShortText) {
  return attn::testing::check(attn::Cpu{}, planted(fault), options);
}

std::string failed_checks(const attn::testing::Report& report) {
  std::string names;
  for (const auto& failure : report.failures())
    names += (names.empty() ? "" : " ") + std::string(name_of(failure.check));
  return names;
}

void check_report_says(const attn::testing::Report& report, const std::string& words) {
  CHECK_MESSAGE(report.text().find(words) != std::string::npos, report);
}

/// `Cpu`, with one element of one result a little off.
struct SkewedCpu : attn::Cpu {
  enum class Part : std::uint8_t { Out, Lse, Mass };
  Part part;
  float error;

  template <class C>
  void attend(const C& call, attn::View<float> out, attn::View<float> lse,
              attn::View<std::byte> workspace) const {
    Cpu::attend(call, out, lse, workspace);
    if (part == Part::Out && call.problem.queries == 1) out(0, 1, 0, 5) += error;
    if (part == Part::Lse && call.problem.queries > 100) lse(0, 1, 100) += error;
  }

  template <class C>
  void key_mass(const C& call, attn::View<const float> lse, attn::View<float> mass,
                attn::View<std::byte> workspace) const {
    Cpu::key_mass(call, lse, mass, workspace);
    if (part == Part::Mass) mass(0, 0, 17) += error;
  }
};

TEST_CASE("check passes sound policies, and says so") {
  const auto report = check_planted(Planted::Nothing, {});
  CHECK(report);
  std::ostringstream printed;
  printed << report;
  CHECK(printed.str() == "every check passed\n");
  CHECK(check_planted(Planted::TwoSided));
  CHECK(check_planted(Planted::AngleFollowsLength));
  CHECK(check_planted(Planted::Sharpens));
  CHECK(attn::testing::check<attn::bf16>(attn::Cpu{}, planted(Planted::Nothing), kShortText));
}

TEST_CASE("check raises no false alarm at any size or seed") {
  std::uint64_t seed = 0;
  for (const std::int64_t tokens : {1, 2, 23, 24, 25, 140}) {
    for (const std::int64_t dim : {8, 9, 128}) {
      CAPTURE(seed);
      CHECK(check_planted(Planted::Nothing,
                          {.batch = 1, .heads = 3, .dim = dim, .tokens = tokens, .seed = ++seed}));
    }
  }
}

TEST_CASE("check takes a mask, a modifier or a rotation alone") {
  const attn::Reference backend;
  const attn::testing::Options tiny{.batch = 1, .heads = 2, .tokens = 50};
  CHECK(attn::testing::check(backend, attn::position::Rope{{.dim = 48}}, tiny));
  CHECK(attn::testing::check(backend, PlantedMask{Planted::FullTooSoon, 5}, tiny).failed(Check::Classify));
  CHECK(attn::testing::check(backend, PlantedScore{Planted::ScoreIsNan}, tiny).failed(Check::Reference));
}

TEST_CASE("check finds a wrong classify each way, and names a tile and a site") {
  const auto empty = check_planted(Planted::EmptyTooSoon);
  CHECK_FALSE(empty);
  check_report_says(
      empty,
      "classify failed: with 139 queries on 139 keys, the tile of q_pos 39 to 39 and k_pos 0 to 0 is "
      "called Empty, but the mask keeps batch 0, head 0, q_pos 39, k_pos 0\n");
  check_report_says(check_planted(Planted::FullTooSoon),
                    "called Full, but the mask hides batch 0, head 0, q_pos 40, k_pos 0");

  const auto one_head = check_planted(Planted::FullForOneHead, {.tokens = 150});
  check_report_says(one_head, "hides batch 1, head 2, q_pos 0, k_pos 1");
  CHECK(one_head.failed(Check::Reference));
  check_report_says(one_head, "likely cause: the fault that classify found");

  // An edge that lies beyond the prompt.
  check_report_says(
      attn::testing::check(attn::Cpu{}, planted(Planted::EmptyTooSoon, 1024), {.batch = 1, .heads = 1}),
      "keeps batch 0, head 0, q_pos 1077, k_pos 54");
}

TEST_CASE("check finds indices read for positions, unless they are meant") {
  for (const Planted fault : {Planted::MaskReadsQueryIndex, Planted::ScoreReadsQueryIndex}) {
    const auto report = check_planted(fault);
    CHECK(failed_checks(report) == "positions decode");
    check_report_says(report, "reads q_index where it means q_pos");
    CHECK(check_planted(fault, {.batch = 1, .heads = 2, .tokens = 150, .reads_indices = true}));
  }
  const auto report = check_planted(Planted::MaskReadsKeyIndex);
  CHECK(failed_checks(report) == "positions");
  check_report_says(report, "reads k_index where it means k_pos");
}

TEST_CASE("check finds what only cached decoding shows") {
  CHECK(failed_checks(check_planted(Planted::ScoreReadsQueryCount)) == "decode");
  const auto report = check_planted(Planted::AngleHidesThatItFollowsLength);
  CHECK(failed_checks(report) == "decode");
  check_report_says(report, "follows_length");
}

TEST_CASE("check never passes NaN, though the reference has it too") {
  check_report_says(check_planted(Planted::ScoreIsNan),
                    "at batch 0, head 0, q_pos 9, k_pos 4, the score 0.75 becomes nan");
  check_report_says(check_planted(Planted::AngleIsNan), "a rotation's angle gives NaN");
}

TEST_CASE("check finds one element of out, lse or key_mass that is slightly off, or NaN") {
  for (const float error : {2e-4F, kNan}) {
    const auto skewed = [error](SkewedCpu::Part part) {
      return attn::testing::check(SkewedCpu{{}, part, error}, planted(Planted::Nothing), kShortText);
    };
    check_report_says(skewed(SkewedCpu::Part::Out),
                      "1 query on 150 keys, out at batch 0, head 1, q_pos 149, channel 5");
    check_report_says(skewed(SkewedCpu::Part::Lse), "lse at batch 0, head 1, q_pos 100 is");
    check_report_says(skewed(SkewedCpu::Part::Mass), "key_mass at batch 0, kv_head 0, k_index 17 is");
  }
}

TEST_CASE("check holds a policy to its host twin") {
  CHECK(attn::testing::check(attn::Cpu{}, planted(Planted::Nothing), planted(Planted::Nothing), kShortText));
  CHECK(failed_checks(attn::testing::check(attn::Cpu{}, planted(Planted::Nothing, 41),
                                           planted(Planted::Nothing), kShortText)) == "reference");
}

TEST_CASE("check reports sizes that a policy refuses, and refuses impossible ones") {
  const auto report = check_planted(Planted::Nothing, {.heads = 8});
  CHECK(failed_checks(report) == "reference");
  check_report_says(report, "was refused: PlantedScore: more than 4 heads");
  CHECK(check_planted(Planted::ScoreReadsQueryCount, {.tokens = 50, .queries = 7}));

  const auto refusal = [](const attn::testing::Options& options) {
    static_cast<void>(check_planted(Planted::Nothing, options));
  };
  CHECK_THROWS_WITH_AS(refusal({.tokens = 0}), "check: tokens is 0; expected 1 to 2147483646",
                       attn::ArgumentError);
  CHECK_THROWS_WITH_AS(refusal({.tokens = 5, .queries = 6}),
                       "check: queries is 6; expected 0 to the 5 tokens", attn::ArgumentError);
  CHECK_THROWS_AS(refusal({.heads = 4, .kv_heads = 3}), attn::ArgumentError);
}

}  // namespace testing_test
