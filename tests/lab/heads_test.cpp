// MLA and cross-attention against transformers and PyTorch, and `attn-lab heads` as a user runs it.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "attn/attn.hpp"
#include "attn/lab/safetensors.hpp"
#include "support/program.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace lab_heads_test {

using attn::heads::MlaForm;
using attn::lab::detail::Safetensors;
using attn::position::Rope;
using attn::position::Yarn;

/// A few roundings of outputs that reach 6.
constexpr double kFloatRounding = 4e-6;

Safetensors fixture(const std::string& name) {
  return Safetensors(std::filesystem::path(ATTN_FIXTURES) / "heads" / (name + ".safetensors"));
}

attn::MlaProjections<float> deepseek_weights(const Safetensors& file) {
  const auto read = [&](const std::string& name) {
    return file.contains(name) ? file.read(name) : attn::Tensor<float>();
  };
  const auto linear = [&](const std::string& name) {
    return attn::Linear<float>{read(name + ".weight"), read(name + ".bias")};
  };
  return {.query_down = linear("q_a_proj"),
          .query_norm = read("q_a_layernorm.weight"),
          .query = linear(file.contains("q_proj.weight") ? "q_proj" : "q_b_proj"),
          .kv_down = linear("kv_a_proj_with_mqa"),
          .kv_norm = read("kv_a_layernorm.weight"),
          .kv_up = read("kv_b_proj.weight"),
          .output = linear("o_proj")};
}

void check_against_deepseek(const std::string& name, std::int64_t q_rank, const Rope& rope) {
  CAPTURE(name);
  const Safetensors file = fixture(name);
  const auto x = file.read("x");
  const auto expected = file.read("y");
  for (const MlaForm form : {MlaForm::Cheaper, MlaForm::Absorbed, MlaForm::Expanded}) {
    CAPTURE(form);
    const attn::heads::Mla heads{{.heads = 3,
                                  .q_rank = q_rank,
                                  .kv_rank = 12,
                                  .nope_dim = 6,
                                  .rope_dim = 8,
                                  .value_dim = 5,
                                  .form = form}};
    const attn::Attention layer{attn::Cpu{}, heads, attn::spec().position(rope).mask(attn::mask::Causal{}),
                                deepseek_weights(file)};
    CHECK(max_gap(layer(x), expected) < kFloatRounding);
    auto cache = layer.cache();
    for (const std::int64_t tokens : {14, 1, 5}) {
      const std::int64_t first = cache.seen();
      CHECK(max_gap(layer(x.view().slice(1, first, tokens), cache), expected.view().slice(1, first, tokens)) <
            kFloatRounding);
    }
  }
}

TEST_CASE("MLA gives the outputs of transformers' DeepSeek-V3 layer, in both forms") {
  const attn::position::RopeOptions halves{.dim = 8, .base = 100};
  const attn::position::RopeOptions interleaved{.dim = 8, .base = 100, .interleaved = true};
  check_against_deepseek("mla", 10, Rope{interleaved});
  check_against_deepseek("mla-full-rank", 0, Rope{halves});
  check_against_deepseek(
      "mla-yarn", 10,
      {interleaved, Yarn{.factor = 4, .trained_length = 64, .mscale = 0.707, .mscale_all_dim = 0.707}});
  check_against_deepseek(
      "mla-yarn-unequal", 0,
      {halves, Yarn{.factor = 4, .trained_length = 64, .mscale = 1.5, .mscale_all_dim = 0.5}});
}

TEST_CASE("cross-attention to another width gives the outputs of PyTorch's MultiheadAttention") {
  const Safetensors file = fixture("cross");
  const auto biases = file.read("in_proj_bias");
  const auto linear = [&](const std::string& name, std::int64_t place) {
    return attn::Linear<float>{file.read(name + "_proj_weight"),
                               attn::to_host(biases.view().slice(0, 14 * place, 14))};
  };
  const attn::Attention layer{
      attn::Cpu{}, attn::heads::Mha{{.heads = 2, .dim = 7}}, attn::spec(),
      attn::Projections<float>{linear("q", 0),
                               linear("k", 1),
                               linear("v", 2),
                               {file.read("out_proj.weight"), file.read("out_proj.bias")}}};
  const auto x = file.read("x");
  const auto expected = file.read("y");
  CHECK(max_gap(layer.cross(x, file.read("other")), expected) < kFloatRounding);
  const auto cache = layer.cache_of(file.read("other"));
  CHECK(max_gap(layer.cross(x, cache), expected) < kFloatRounding);
  CHECK(max_gap(layer.cross(x.view().slice(1, 19, 1), cache), expected.view().slice(1, 19, 1)) <
        kFloatRounding);
  CHECK_THROWS_AS(layer(x), attn::ShapeError);
}

TEST_CASE("heads times each variant, pools to each divisor, and writes both as CSV and SVG") {
  const TempDir folder;
  const auto file = [&](const char* name) { return (folder.path() / name).string(); };
  Words arguments{"heads", "--model", model(), "--cached",  "8,0032", "--context",
                  "40",    "--bos",   "never", "--threads", "1",      "--json"};
  arguments.insert(arguments.end(), {"--csv", file("speed.csv"), "--svg", file("speed.svg")});
  arguments.insert(arguments.end(),
                   {"--pooling-csv", file("pooling.csv"), "--pooling-svg", file("pooling.svg")});
  const auto report = run(arguments).json();
  const std::vector<std::string> names{"MHA", "GQA", "GQA, K=V", "MQA", "MLA"};
  const std::vector<int> widths{2 * 16 * 128, 2 * 4 * 128, 4 * 128, 2 * 128, 576};
  CHECK(report["speed"]["backend"] == "cpu");
  CHECK(report["speed"]["threads"] == 1);
  REQUIRE(report["speed"]["rows"].size() == 10);
  for (std::size_t i = 0; i < 10; ++i) {
    const auto& row = report["speed"]["rows"][i];
    CHECK(row["variant"] == names[i % 5]);
    CHECK(row["cache_bytes"] == (i < 5 ? 8 : 32) * widths[i % 5] * 4);
    CHECK(row["decode_ms"] > 0);
  }
  CHECK(report["speed"]["rows"][0]["parameters"] == 4 * 2048 * 2048);

  const auto config = nlohmann::json::parse(slurp(model() + "/config.json"));
  const auto& unchanged = report["pooling"]["rows"].front();
  const auto& pooled = report["pooling"]["rows"].back();
  CHECK(unchanged["kv_heads"] == config["num_key_value_heads"]);
  CHECK(unchanged["kl"] == 0);
  const double plain = run({"perplexity", "--model", model(), "--context", "40", "--bos", "never", "--json"})
                           .json()["perplexity"];
  CHECK(unchanged["perplexity"].get<double>() == doctest::Approx(plain));
  CHECK(pooled["kv_heads"] == 1);
  CHECK(pooled["kl"] > 0.01);
  CHECK(pooled["cache_bytes"] ==
        40 * 2 * 4 * config["num_hidden_layers"].get<int>() * config["head_dim"].get<int>());

  CHECK(
      slurp(file("speed.csv")).starts_with("variant,cached,cache_bytes,parameters,decode_ms\nMHA,8,131072,"));
  CHECK(slurp(file("pooling.csv")).starts_with("kv_heads,cache_bytes,perplexity,kl,top1\n"));
  CHECK(slurp(file("speed.svg")).find(">MLA<") != std::string::npos);
  CHECK(slurp(file("pooling.svg")).find("KV heads after pooling") != std::string::npos);
  CHECK(slurp(file("pooling.svg")).find(">1.5<") == std::string::npos);
}

TEST_CASE("heads runs either part alone, and names what it cannot do") {
  const Run speed =
      run({"heads", "--only", "speed", "--cached", "4", "--threads", "1"});  // there is no model to be had
  CHECK(speed.code == 0);
  CHECK(speed.out.find("\nMLA ") != std::string::npos);
  CHECK(!run({"heads", "--only", "pooling", "--model", model(), "--context", "9", "--json"})
             .json()
             .contains("speed"));

  const TempDir folder;
  const auto check_refused = [](const Words& arguments, int code, const char* cause) {
    const Run result = run(arguments);
    INFO(result.errors);
    CHECK(result.code == code);
    CHECK(result.out.empty());
    CHECK(result.errors.find(cause) != std::string::npos);
  };
  check_refused({"heads", "--cached", "8,0"}, 2, "--cached");
  check_refused({"heads", "--only", "pooling", "--svg", folder.path() / "a.svg"}, 2, "--pooling-svg");
  check_refused({"heads", "--pooling-csv", folder.path() / "absent" / "a.csv"}, 1, "--pooling-csv");
  check_refused({"heads", "--only", "speed", "--model", model()}, 2, "--model is for the other part");
  check_refused({"heads", "--only", "pooling", "--cached", "5"}, 2, "--cached is for the other part");

  const std::string kept = folder.write("kept.csv", "old");
  check_refused({"heads", "--csv", kept, "--pooling-csv", kept}, 2, "both name");
  check_refused({"heads", "--model", model("gpt2"), "--cached", "16", "--csv", kept}, 1, "512 positions");
  check_refused({"heads", "--model", model(), "--text", folder.write("empty.txt", ""), "--csv", kept}, 1,
                "heads: the text has");
  CHECK(slurp(kept) == "old");
}

}  // namespace lab_heads_test
