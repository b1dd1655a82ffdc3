// attn-lab rope, as a user runs it.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "support/program.hpp"
#include "support/temp_dir.hpp"

namespace lab_rope_command_test {

/// The perplexity over 96 tokens of the fixture that is trained to 32 here, under these keys.
double perplexity_with_keys(const TempDir& folder, const nlohmann::json& rope) {
  auto config = nlohmann::json::parse(slurp(model() + "/config.json"));
  config.update({{"max_position_embeddings", 32}, {"rope_parameters", rope}});
  folder.write("config.json", config.dump());
  return run({"perplexity", "--model", folder.path(), "--context", "95", "--bos", "always", "--json"})
      .json()["perplexity"];
}

void check_rope_fails(Words arguments, int code, const std::string& cause) {
  arguments.insert(arguments.begin(), "rope");
  const Run result = run(arguments);
  INFO(result.errors);
  CHECK(result.code == code);
  CHECK(result.out.empty());
  CHECK(result.errors.find(cause) != std::string::npos);
}

TEST_CASE("each of rope's methods is the model whose config.json names that method") {
  const TempDir folder;
  std::filesystem::copy(model(), folder.path());
  // Heads have 6 dimensions, so static NTK multiplies the base by 3^(6/4).
  const auto keys = nlohmann::ordered_json::parse(R"({
      "none": {"rope_theta": 100},
      "linear": {"rope_theta": 100, "rope_type": "linear", "factor": 3},
      "ntk": {"rope_theta": 519.6152422706632},
      "dynamic": {"rope_theta": 100, "rope_type": "dynamic", "factor": 3},
      "yarn": {"rope_theta": 100, "rope_type": "yarn", "factor": 3},
      "llama3": {"rope_theta": 100, "rope_type": "llama3", "factor": 3, "low_freq_factor": 1, "high_freq_factor": 4},
      "own": {"rope_theta": 100, "rope_type": "yarn", "factor": 5, "attention_factor": 1.5}})");
  nlohmann::json expected;
  for (const auto& method : keys.items())
    expected[method.key()] = perplexity_with_keys(folder, method.value());

  const auto report =
      run({"rope", "--model", folder.path(), "--context", "96", "--bins", "3", "--json"}).json();
  CHECK(report["trained_length"] == 32);
  CHECK(report["factor"] == 3);
  REQUIRE(report["totals"].size() == 7);
  REQUIRE(report["rows"].size() == 21);
  for (std::size_t method = 0; method < 7; ++method) {
    const auto& total = report["totals"][method];
    const std::string name = total["method"];
    CAPTURE(name);
    CHECK(total["perplexity"].get<double>() == doctest::Approx(expected[name].get<double>()));
    const auto loss = [&](std::size_t bin) {
      return std::log(report["rows"][3 * method + bin]["perplexity"].get<double>());
    };
    CHECK(std::log(expected[name].get<double>()) ==
          doctest::Approx((32 * loss(0) + 32 * loss(1) + 31 * loss(2)) / 95));
    CHECK(std::log(total["within"].get<double>()) == doctest::Approx(loss(0)));
    CHECK(std::log(total["beyond"].get<double>()) == doctest::Approx((32 * loss(1) + 31 * loss(2)) / 63));
  }
}

TEST_CASE("rope prints a table, and writes CSV and a plot, with the trained length marked") {
  const TempDir folder;
  const std::string csv = folder.path() / "rope.csv";
  const std::string svg = folder.path() / "rope.svg";
  const Run result = run({"rope", "--model", model(), "--trained-length", "20", "--bins", "2", "--methods",
                          "none,YaRN,yarn", "--csv", csv, "--svg", svg});
  REQUIRE_MESSAGE(result.code == 0, result.errors);
  CHECK(result.out.find("0 - 19  ") != std::string::npos);
  CHECK(result.out.find("20 - 38 *") != std::string::npos);
  const std::string lines = slurp(csv);
  CHECK(lines.starts_with("method,first,last,beyond,perplexity\nnone,0,19,false,"));
  CHECK(lines.find("\nyarn,20,38,true,") != std::string::npos);
  CHECK(std::count(lines.begin(), lines.end(), '\n') == 5);
  CHECK(slurp(svg).find(">trained length<") != std::string::npos);

  const Run within = run({"rope", "--model", model(), "--context", "9", "--json"});
  CHECK(within.json()["totals"].size() == 6);
  CHECK(within.json()["totals"][0]["beyond"].is_null());
  CHECK(within.errors.find("stays within the trained length of 512") != std::string::npos);
}

TEST_CASE("rope finds a linear model's trained length or asks for it, and cuts a run there") {
  const TempDir folder;
  std::filesystem::copy(model(), folder.path());
  const Words words{"rope",   "--model", folder.path(), "--context", "40",
                    "--bins", "1",       "--methods",   "own",       "--json"};
  perplexity_with_keys(folder, {{"rope_type", "linear"}, {"factor", 2}});
  CHECK(run(words).errors.find("give --trained-length") != std::string::npos);
  perplexity_with_keys(folder,
                       {{"rope_type", "linear"}, {"factor", 2}, {"original_max_position_embeddings", 16}});
  const Run result = run(words);
  CHECK(result.errors.empty());
  const auto rows = result.json()["rows"];
  REQUIRE(rows.size() == 2);
  CHECK(rows[0]["last"] == 15);
  CHECK(rows[1]["first"] == 16);
}

TEST_CASE("rope refuses a short text, a model without RoPE and impossible flags") {
  const TempDir folder;
  check_rope_fails({"--model", model(), "--text", folder.write("short.txt", "Too short.")}, 1,
                   "at least the context of 1024");
  check_rope_fails({"--model", model("gpt2")}, 1, "gpt2 model has no RoPE");
  check_rope_fails({"--model", model(), "--methods", "own"}, 1, "names no scaling");
  check_rope_fails({"--model", model(), "--csv", folder.path()}, 1, "--csv");
  check_rope_fails({"--model", model(), "--methods", "alibi"}, 2, "alibi");
  check_rope_fails({"--model", model(), "--factor", "0.5"}, 2, "--factor");
  check_rope_fails({"--model", model(), "--bins", "0"}, 2, "--bins");
}

TEST_CASE("rope gives the same on the device" * doctest::test_suite("long")) {
  const auto perplexity_on = [](const std::string& backend) {
    const Words words{"rope",      "--model", model(),  "--trained-length", "20",
                      "--methods", "dynamic", "--json", "--backend",        backend};
    return run(words, {}, ATTN_LAB_EMULATED).json()["totals"][0]["perplexity"].get<double>();
  };
  CHECK(perplexity_on("cuda") == doctest::Approx(perplexity_on("cpu")));
}

}  // namespace lab_rope_command_test
