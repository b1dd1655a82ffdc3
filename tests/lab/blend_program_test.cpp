// attn-lab blend as a user runs it.
#include <doctest/doctest.h>

#include <cstddef>
#include <filesystem>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>

#include "attn/lab/tokenizer.hpp"
#include "support/program.hpp"
#include "support/temp_dir.hpp"

namespace blend_program_test {

namespace fs = std::filesystem;
using doctest::Approx;

Words blend(Words flags, const std::string& name = "smollm2") {
  flags.insert(flags.begin(), {"blend", "--model", model(name)});
  return flags;
}

TEST_CASE("blend gives a row per method and share, and is exact where it recomputes all") {
  for (const char* name : {"smollm2", "gpt2"}) {
    CAPTURE(name);
    const auto report = run(blend({"--chunks", "3", "--chunk-tokens", "20", "--methods", "all", "--recompute",
                                   "0,0.3,1", "--samples", "1", "--json"},
                                  name))
                            .json();
    REQUIRE(report["rows"].size() == 6 * 3);
    CHECK(report["controls"].empty());
    CHECK(report["lead"] == "bos");
    for (const auto& row : report["rows"]) {
      CAPTURE(row);
      const bool is_exact = row["recompute"] == 1;
      CHECK((row["kl"] < 1e-9) == is_exact);
      CHECK((row["attention_deviation"] < 1e-4) == is_exact);
      CHECK(row["kl_low"] == row["kl_high"]);
      CHECK(row["recomputed"] == Approx(row["recompute"].get<double>()));
      CHECK(row["ttft_ms"] > 0);
      CHECK(row["full_ttft_ms"] == report["baselines"][0]["ttft_ms"]);
      // At the check layer, no choice of as many tokens holds more of the values' deviation than HKVD's.
      if (row["recompute"] == 0.3 && row["method"] != "hkvd")
        CHECK(row["deviation_held_by_layer"][1] <= report["rows"][1]["deviation_held_by_layer"][1]);
    }
    CHECK(report["baselines"][1]["kl"] < 1e-9);
    CHECK(report["baselines"][2]["kl"] > report["rows"][1]["kl"]);
    CHECK(report["layers"][1]["value_with_check_layer"] == 1);
  }
}

TEST_CASE("blend gives the same numbers from memory and from a folder, and writes its files") {
  const TempDir folder;
  const auto at = [&](const char* name) -> std::string { return folder.path() / name; };
  const auto sweep = [&](Words flags) {
    flags.insert(flags.end(), {"--chunks", "2", "--chunk-tokens", "12", "--methods", "hkvd", "--recompute",
                               "0.25", "--samples", "2", "--no-timing", "--json-file", at("json")});
    const Run result = run(blend(flags));
    REQUIRE_MESSAGE(result.code == 0, result.errors);
    CHECK(result.out.find("minus random") != std::string::npos);
    return nlohmann::json::parse(slurp(at("json")));
  };
  const auto report = sweep({"--csv", at("csv"), "--svg", at("svg"), "--layers-csv", at("layers")});
  REQUIRE(report["rows"].size() == 1);
  CHECK(report["rows"][0]["kl_minus_random"] ==
        Approx(report["rows"][0]["kl"].get<double>() - report["controls"][0]["kl"].get<double>()).scale(0));
  CHECK(slurp(at("csv")).find("\nhkvd,0.25,0.25,") != std::string::npos);
  CHECK(slurp(at("layers")).starts_with("layer,value_deviation,"));
  CHECK(slurp(at("svg")).find("Deviation across layers") != std::string::npos);

  CHECK(sweep({"--store", at("store"), "--threads", "1"})["rows"] == report["rows"]);
  REQUIRE(std::distance(fs::directory_iterator(at("store")), {}) == 2 * 2);
  for (const auto& file : fs::directory_iterator(at("store"))) {
    std::string bytes = slurp(file.path());
    bytes.back() ^= 1;
    attn::lab::write_file(file.path(), bytes);
  }
  CHECK(sweep({"--store", at("store")})["rows"] == report["rows"]);
  CHECK(sweep({"--lead", "none"})["baselines"][2]["kl"] != report["baselines"][2]["kl"]);
}

TEST_CASE("blend fits its defaults to the model's positions, and refuses a request that cannot fit") {
  const Words quick{"--samples",   "1",     "--recompute", "0", "--no-attention-deviation",
                    "--no-timing", "--json"};
  const auto on_gpt2 = [&](Words flags) {
    flags.insert(flags.end(), quick.begin(), quick.end());
    return run(blend(flags, "gpt2"));
  };
  const Run fewer = on_gpt2({"--chunk-tokens", "256"});
  CHECK(fewer.json()["chunks"] == 1);
  CHECK(fewer.errors.find("using 1 of the default 6 chunks") != std::string::npos);
  const auto tight = on_gpt2({"--chunks", "2", "--chunk-tokens", "250"}).json();
  CHECK(tight["question_tokens"] == 4);
  CHECK(tight["continuation"] == 8);
  check_fails(blend({"--chunks", "4", "--chunk-tokens", "128"}, "gpt2"), 1,
              "--chunks 3 or --chunk-tokens 116");
}

TEST_CASE("blend asks its own questions and the user's") {
  const auto own = run(blend({"--task", "questions", "--chunks", "3", "--samples", "1", "--methods", "first",
                              "--recompute", "1", "--controls", "none", "--json"}))
                       .json();
  CHECK(own["rows"].size() == 1);
  CHECK(own["ablations"].size() == 2);
  CHECK(own["rows"][0]["kl"] < 1e-9);

  const TempDir folder;
  const std::string prompt = "The tide came in at seven, and the lamp was lit.";
  const auto ids = attn::lab::Tokenizer(fs::path(model()) / "tokenizer.json").encode(prompt);
  const auto reply =
      run({"generate", "--model", model(), "--prompt", prompt, "--max-tokens", "4", "--json"}).json();
  const nlohmann::json line{
      {"chunks", {std::vector(ids.begin(), ids.begin() + 9), std::vector(ids.begin() + 9, ids.end() - 3)}},
      {"question", std::vector(ids.end() - 3, ids.end())},
      {"answers", nlohmann::json::array({reply["ids"]})}};
  const std::string data = folder.write("data.jsonl", line.dump());
  const auto report = run(blend({"--data", data, "--recompute", "1", "--max-tokens", "4", "--json"})).json();
  CHECK(report["baselines"][0]["exact_match"] == 1);
  CHECK(report["rows"][0]["exact_match"] == 1);
  CHECK(report["baselines"][2]["kl"] > 0);
  check_fails(blend({"--data", data, "--max-tokens", "500", "--json"}), 1, data + ":1: the prompt has");
}

TEST_CASE("blend says which flag is wrong") {
  const TempDir folder;
  const std::string text = folder.write("short.txt", "Too short.");
  check_fails({"blend", "--methods", "hkdv"}, 2, "hkvd-gradual");
  check_fails({"blend", "--recompute", "0.5,1.5"}, 2, "got 1.5; expected 0 to 1");
  check_fails({"blend", "--recompute", "nan"}, 2, "got nan");
  check_fails({"blend", "--chunks", "0"}, 2, "--chunks");
  check_fails({"blend", "--task", "questions", "--chunk-tokens", "9"}, 2, "only to the text task");
  check_fails({"blend", "--chat", "plain"}, 2, "only to --task questions");
  check_fails(blend({"--check-layer", "3"}), 1, "expected 0 to 2");
  check_fails(blend({"--text", text, "--chunks", "2"}), 1, "expected at least 246");
  check_fails(blend({"--chunks", "2", "--store", text}), 1, text);
}

TEST_CASE("on the emulated device, blend reports what the CPU does" * doctest::test_suite("long")) {
  Words flags = blend({"--chunks", "2", "--chunk-tokens", "10", "--question-tokens", "3", "--continuation",
                       "2", "--samples", "1", "--recompute", "0.3", "--no-timing", "--json"});
  const auto cpu = run(flags).json();
  flags.insert(flags.end(), {"--backend", "cuda"});
  const auto cuda = run(flags, {}, ATTN_LAB_EMULATED).json();
  REQUIRE(cuda["rows"].size() == 2);
  for (std::size_t row = 0; row < 2; ++row) {
    for (const char* field : {"kl", "attention_deviation", "deviation_held"})
      CHECK(cuda["rows"][row][field] ==
            Approx(cpu["rows"][row][field].get<double>()).epsilon(1e-3).scale(1e-3));
  }
}

}  // namespace blend_program_test
