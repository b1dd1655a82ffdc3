// Counting and drawing masks, and the forms of table and plot that the mask and base-bound commands use.
#include <doctest/doctest.h>

#include <cstdint>
#include <string>

#include "attn/lab/mask_drawing.hpp"
#include "attn/lab/plot.hpp"
#include "attn/mask/causal.hpp"
#include "attn/mask/combine.hpp"
#include "attn/mask/strided.hpp"
#include "support/error_line.hpp"
#include "support/temp_dir.hpp"

namespace lab_drawing_test {

TEST_CASE("a survey counts a triangle's pairs and tiles, whether or not it trusts classify") {
  for (const bool trust : {false, true}) {
    const auto survey =
        attn::lab::survey_mask(attn::mask::Causal{}, {.keys = 1000, .tile = 96, .trust_classify = trust});
    CHECK(survey.allowed == 1000 * 1001 / 2);
    CHECK(survey.partial_tiles == 11);
    CHECK(survey.full_tiles == 55);
    CHECK(survey.empty_tiles == 55);
    CHECK(survey.skipped_tiles == 55);
    REQUIRE(survey.grid.cells.shape() == attn::Shape{250, 250});
    CHECK(survey.grid.cells(24, 23) == 16);
    CHECK(survey.grid.cells(24, 24) == 10);
    CHECK(survey.grid.cells(24, 25) == 0);
  }
  CHECK(attn::lab::survey_mask(attn::mask::Causal{}, {.keys = 8}).density() == 0.5625);
  check_error_line<attn::ArgumentError>(
      [] { return attn::lab::survey_mask(attn::mask::Causal{}, {.keys = 8, .head = 1}); },
      {"survey_mask", "head is 1"});
}

TEST_CASE("one call draws a user's mask, for one head, with its title kept as text") {
  const TempDir folder;
  const auto lagging = [](attn::Site s) { return s.q_pos - s.k_pos == s.head + s.kv_head; };
  const auto survey = attn::lab::draw_mask(
      lagging, {.keys = 6, .queries = 2, .tile = 2, .heads = 4, .kv_heads = 2, .head = 2},
      folder.path() / "mask.svg", "a <b> & c");
  CHECK(to_text(survey) == ".#....\n..#...\n");
  CHECK(survey.empty_tiles == 1);
  CHECK(survey.skipped_tiles == 0);
  const std::string svg = attn::lab::detail::read_file(folder.path() / "mask.svg", 1U << 20U);
  CHECK(svg.find("a &lt;b&gt; &amp; c") != std::string::npos);
  CHECK(svg.find("d=\"M1,.5H2\"") < svg.find("d=\"M2,.5H3\""));
}

TEST_CASE("a mask of many small stripes still makes a small SVG") {
  const auto survey = attn::lab::survey_mask(attn::mask::Causal{} & attn::mask::Strided{8}, {.keys = 1024});
  CHECK(to_svg(survey).size() < 50'000);
  // The last row has every second cell, from 1 to 255.
  CHECK(to_svg(survey).find(R"(d="M1,.5H256" stroke="#95C3E3" stroke-dasharray="1,1")") != std::string::npos);
}

TEST_CASE("a table's CSV quotes what needs it, and keeps formulas as text") {
  attn::lab::Table table({"name", "value"});
  table.add({"a, \"b\"", "-1.5e-3"});
  table.add({"=1+1", ""});
  CHECK(table.csv() == "name,value\n\"a, \"\"b\"\"\",-1.5e-3\n'=1+1,\n");
}

TEST_CASE("a logarithmic x axis has powers of ten for ticks") {
  const std::string svg = to_svg(attn::lab::Plot{.series = {{"line", {{1, 0}, {1e5, 1}}}}, .log_x = true});
  CHECK(svg.find("middle\">100<") != std::string::npos);
  CHECK(svg.find("middle\">10000<") != std::string::npos);
}

}  // namespace lab_drawing_test
