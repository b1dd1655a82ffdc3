// attn-lab inspect, as a user runs it. tests/scripts/make_attention_fixtures.py made the answers, and
// tests/browser checks what the page shows.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attn/lab/safetensors.hpp"
#include "support/program.hpp"
#include "support/real_model.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace lab_inspect_command_test {

/// `file` has the answers of the model `name`. A weight at a threshold may fall on either side of it.
void check_heads(const nlohmann::json& report, const std::string& file, const std::string& name) {
  const attn::lab::detail::Safetensors expected(model("attention/" + file + ".safetensors"));
  const auto gap = [&](const std::string& key, const std::string& place) {
    std::vector<double> got;
    for (const auto& row : report["rows"]) got.push_back(row[nlohmann::json::json_pointer("/" + place)]);
    return max_gap(elements(expected.read(name + "." + key)), got);
  };
  for (const std::string key : {"entropy", "first_token", "own_token", "previous_token"}) {
    CAPTURE(key);
    CHECK(gap(key, key) <= 1e-4);
  }
  const double tokens = report["tokens"];
  CHECK(gap("mean_distance", "mean_distance") <= 1e-5 * tokens);
  CHECK(gap("mass_4_to_7", "distance_mass/3") <= 1e-4);
  CHECK(gap("weight_4_to_7", "distance_weight/3") <= 1e-4);
  const double one_pair = 2 / (tokens * (tokens + 1));
  for (const std::string threshold : {"0.01", "0.001", "0.0001"}) {
    for (const std::string& key : {"sparsity_" + threshold, "allowed_sparsity_" + threshold}) {
      CAPTURE(key);
      CHECK(gap(key, key) <= one_pair + 1e-4);
    }
  }
}

TEST_CASE("inspect's measures are those of transformers' weights") {
  for (const std::string name : {"smollm2", "gpt2"})
    check_heads(run({"inspect", "--model", model(name), "--context", "50", "--json"}).json(), "tiny", name);
}

TEST_CASE("inspect gives the same with the model on the device" * doctest::test_suite("long")) {
  for (const std::string name : {"smollm2", "gpt2"}) {
    const Words words{"inspect", "--model", model(name), "--context", "50", "--json", "--backend", "cuda"};
    const Run on_device = run(words, {}, ATTN_LAB_EMULATED);
    check_heads(on_device.json(), "tiny", name);
    CHECK(on_device.errors.find("measured on the CPU") != std::string::npos);
  }
}

TEST_CASE("inspect gives transformers' measures for the real models over 512 tokens" *
          doctest::test_suite("real-model")) {
  if (const auto folder = real_model(std::string(attn::lab::kDefaultModel)))
    check_heads(run({"inspect", "--model", *folder, "--json"}).json(), "real", "smollm2");
  if (const auto folder = real_model("openai-community/gpt2"))
    check_heads(run({"inspect", "--model", *folder, "--json"}).json(), "real", "gpt2");
}

TEST_CASE("inspect averages the chosen layers' heads, and counts a window's pairs") {
  const TempDir folder;
  std::filesystem::copy(model("qwen2"), folder.path());
  std::filesystem::copy(model() + "/tokenizer.json", folder.path());
  Words words{"inspect", "--model", folder.path(), "--context", "20", "--layers", "2,0,2", "--json"};
  const auto report = run(words).json();
  REQUIRE(report["layers"].size() == 2);
  REQUIRE(report["rows"].size() == 8);
  const auto& windowed = report["layers"][1];
  CHECK(report["layers"][0]["window"].is_null());
  CHECK(windowed["window"] == 7);
  CHECK(windowed["mask_density"].get<double>() == doctest::Approx((28 + 13 * 7) / 400.0));
  CHECK(report["mean"]["mask_density"].get<double>() == doctest::Approx((210 + 119) / 800.0));
  double entropy = 0;
  for (std::size_t head = 0; head < 4; ++head) entropy += report["rows"][4 + head]["entropy"].get<double>();
  CHECK(windowed["entropy"].get<double>() == doctest::Approx(entropy / 4));
  CHECK(report["distances"].back() == nlohmann::json{{"first", 16}, {"last", 19}});
  CHECK(report["rows"][4]["distance_weight"].back().is_null());

  const std::string csv = folder.path() / "heads.csv";
  words.back() = "--csv=" + csv;
  const std::string table = run(words).out;
  CHECK(table.find("allowed <0.01") != std::string::npos);
  CHECK(table.find("\n2  ") != std::string::npos);
  const std::string lines = slurp(csv);
  CHECK(lines.starts_with("layer,head,entropy,mean_distance,"));
  CHECK(std::count(lines.begin(), lines.end(), '\n') == 9);
}

TEST_CASE("inspect's page holds the report, and no name or token as markup") {
  const TempDir folder;
  const std::string hostile = "</script><!--\"\x1b";
  const std::string text = folder.write(hostile + "\xff", hostile + " caf\xc3\xa9");
  const std::string path = folder.path() / "page.html";
  const auto report = run({"inspect", "--model", model(), "--text", text, "--html", path, "--json"}).json();
  const std::string page = slurp(path);
  const std::size_t first = page.find("{\"model\"");
  const std::size_t end = page.find('<', first);
  CHECK(page.substr(end, 9) == "</script>");
  auto held = nlohmann::json::parse(page.substr(first, end - first));
  CHECK(held["page"]["bytes"] == "PC9zY3JpcHQ+PCEtLSIbIGNhZsOp");
  CHECK(held["page"]["maps"].size() == 18);
  held.erase("page");
  CHECK(held == report);
  CHECK(page.find("://") == std::string::npos);
}

TEST_CASE("inspect refuses what it cannot measure or write, and leaves an old page as it was") {
  const TempDir folder;
  const std::string page = folder.write("page.html", "old");
  const auto refuses = [&](Words words, int code, const std::string& cause,
                           const std::string& name = model()) {
    words.insert(words.begin(), {"inspect", "--model", name, "--html", page});
    check_fails(words, code, cause);
  };
  refuses({"--text", folder.write("empty.txt", "")}, 1, "the text has 0 tokens");
  refuses({"--layers", "3"}, 1, "--layers has 3; expected 0 to 2");
  refuses({"--context", "513"}, 1, "at most the 512 positions", model("gpt2"));
  refuses({"--cells", "0"}, 2, "--cells");
  refuses({"--text", page}, 2, "--text and --html both name");
  refuses({"--csv", folder.path() / "absent" / "heads.csv"}, 1, "--csv");
  check_fails({"inspect", "--cells", "8"}, 2, "--cells applies only to");

  const std::filesystem::path damaged = folder.path() / "damaged";
  std::filesystem::copy(model(), damaged);
  std::string weights = slurp(damaged / "model.safetensors");
  std::fill(weights.begin() + std::ssize(weights) / 2, weights.end(), '\xff');
  folder.write("damaged/model.safetensors", weights);
  refuses({}, 1, "NaN or infinite", damaged);
  CHECK(slurp(page) == "old");
}

}  // namespace lab_inspect_command_test
