// attn-lab as a user runs it: flags in; JSON, messages and exit codes out.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/tokenizer.hpp"
#include "support/program.hpp"
#include "support/temp_dir.hpp"

namespace {

namespace fs = std::filesystem;

void check_fails(const Words& arguments, int code, const std::string& cause) {
  const Run result = run(arguments);
  INFO(result.errors);
  CHECK(result.code == code);
  CHECK(result.out.empty());
  CHECK(result.errors.find(cause) != std::string::npos);
  CHECK(std::count(result.errors.begin(), result.errors.end(), '\n') == 1);
}

}  // namespace

TEST_CASE("tokenize, perplexity and generate print one JSON document each") {
  const TempDir folder;
  const std::string words = "The tide came in at seven, and the lamp was lit.\n";
  const std::string text = folder.write("a text.txt", words);
  const auto ids = attn::lab::Tokenizer(fs::path(model()) / "tokenizer.json").encode(words);
  CHECK(run({"tokenize", "--model", model(), "--text", text, "--json"}).json() ==
        nlohmann::json{{"ids", ids}});

  const auto scored =
      run({"perplexity", "--model", model(), "--text", text, "--context", "9", "--json"}).json();
  CHECK(scored["tokens"] == 9);
  CHECK(scored["perplexity"] > 1);
  const auto with_bos =
      run({"perplexity", "--model", model(), "--text", text, "--context", "9", "--bos", "always", "--json"})
          .json();
  CHECK(with_bos["perplexity"] != scored["perplexity"]);
  const Run whole = run({"perplexity", "--model", model(), "--text", text, "--json"});
  CHECK(whole.json()["tokens"] == ids.size());
  CHECK(whole.errors.find("the text has only") != std::string::npos);

  const auto generated =
      run({"generate", "--model", model(), "--prompt", words, "--max-tokens", "5", "--json"}).json();
  CHECK(generated["prompt_tokens"] == ids.size());
  CHECK(generated["ids"].size() == 5);
}

TEST_CASE("evict gives a row per method and budget, the same at any thread count, and a plot") {
  const TempDir folder;
  const std::string svg = folder.path() / "plot.svg";
  const auto sweep = [&](const std::string& threads) {
    return run({"evict", "--model", model(), "--context", "0200", "--methods",
                "h2o,SnapKV,l2,streaming,random", "--keep", "0.2,1", "--samples", "3", "--svg", svg,
                "--threads", threads, "--json"})
        .json();
  };
  const auto report = sweep("1");
  CHECK(report == sweep("3"));
  CHECK(report["bos"] == true);
  CHECK(report["context"] == 200);
  REQUIRE(report["rows"].size() == 10);
  for (const auto& row : report["rows"]) {
    const bool evicts = row["keep"] == 0.2;
    const double share = row["method"] == "l2" ? (2 + 0.2) / 3 : 0.2;  // L2 spares two of the three layers
    CHECK(row["cache_bytes"].get<double>() / row["full_cache_bytes"].get<double>() ==
          doctest::Approx(evicts ? share : 1));
    CHECK((row["kl"] > 0) == evicts);
    CHECK(row["kl_low"] <= row["kl"]);
    CHECK(row["kl_high"] >= row["kl"]);
  }
  CHECK(slurp(svg).find("snapkv") != std::string::npos);
}

TEST_CASE("usage errors exit with 2 and other errors with 1, each with one line") {
  check_fails({"evict", "--methods", "h20"}, 2, "h2o,snapkv,l2,streaming,random");
  check_fails({"evict", "--keep", "0.2,1.5"}, 2, "1.5");
  check_fails({"perplexity", "--context", "-3"}, 2, "--context");
  check_fails({"evcit"}, 2, "evcit");
  check_fails({"perplexity", "--model", "/no/such/model"}, 1, "/no/such/model");
  check_fails({"perplexity", "--model", "owner/absent"}, 1, "owner/absent");
  check_fails({"perplexity", "--model", model(), "--text", "/no/such/text"}, 1, "/no/such/text");
  check_fails({"perplexity", "--model", model("llama")}, 1, "tokenizer.json");
  check_fails({"generate", "--model", model(), "--prompt", ""}, 1, "no tokens");
  check_fails({"evict", "--model", model(), "--context", "100", "--keep", "0.2"}, 1, "snapkv at keep 0.2");
  check_fails({"evict", "--model", model("gpt2"), "--context", "500"}, 1, "512 positions");
  check_fails({"evict", "--model", model(), "--svg", "/no/such/plot.svg"}, 1, "/no/such/plot.svg");
  CHECK(run({}).code == 2);
  const Run help = run({"evict", "--help"});
  CHECK(help.code == 0);
  CHECK(help.out.find("--keep") != std::string::npos);
}

TEST_CASE("the demo falls back to GPT-2 or stops after its first part, and says which") {
  const Run bare = run({"demo"});
  CHECK(bare.code == 0);
  CHECK(bare.out.find("GQA + ALiBi") != std::string::npos);
  CHECK(bare.errors.find("the demo stops here") != std::string::npos);

  const TempDir cache;
  const std::string commit(40, 'a');
  const fs::path repository =
      cache.write("models--openai-community--gpt2/refs/main", commit).parent_path().parent_path();
  fs::create_directories(repository / "snapshots");
  fs::copy(model("gpt2"), repository / "snapshots" / commit);
  const Run fallen = run({"demo", "--context", "400", "--samples", "2", "--json"}, cache.path());
  CHECK(fallen.json()["evict"]["model"] == "openai-community/gpt2");
  CHECK(fallen.errors.find("falling back") != std::string::npos);
  CHECK(run({"demo", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct"}, cache.path()).code == 1);
}

TEST_CASE("--backend cuda runs, or says why not before it looks for the model") {
  check_fails({"perplexity", "--backend", "tpu"}, 2, "cuda");
  const Run result =
      run({"perplexity", "--backend", "cuda", "--model", model(), "--context", "20", "--json"});
  if (result.code != 0)
    return check_fails({"perplexity", "--backend", "cuda", "--model", "no/such"}, 1, "--backend cuda: ");
  const double on_cpu =
      run({"perplexity", "--model", model(), "--context", "20", "--json"}).json()["perplexity"];
  CHECK(result.json()["perplexity"] == doctest::Approx(on_cpu).epsilon(1e-4));
}

TEST_CASE("on the emulated device, --backend cuda reports what the CPU does") {
  const auto on_both = [](Words arguments) {
    arguments.insert(arguments.end(), {"--model", model(), "--json"});
    const auto cpu = run(arguments).json();
    arguments.insert(arguments.end(), {"--backend", "cuda"});
    return std::pair{cpu, run(arguments, {}, ATTN_LAB_EMULATED).json()};
  };
  const auto [cpu_text, cuda_text] =
      on_both({"generate", "--prompt", "The tide came in", "--max-tokens", "8"});
  CHECK(cuda_text == cpu_text);
  const auto [cpu, cuda] = on_both({"evict", "--context", "40", "--continuation", "3", "--samples", "2",
                                    "--window", "4", "--keep", "0.3"});
  REQUIRE(cuda["rows"].size() == 5);
  CHECK(cuda["backend"] == "cuda");
  for (std::size_t row = 0; row < 5; ++row) {
    CHECK(cuda["rows"][row]["kl"] ==
          doctest::Approx(cpu["rows"][row]["kl"].get<double>()).epsilon(1e-3).scale(1e-3));
    CHECK(cuda["rows"][row]["cache_bytes"] == cpu["rows"][row]["cache_bytes"]);
  }
}
