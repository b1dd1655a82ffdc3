#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <nlohmann/json.hpp>
#include <vector>

#include "attn/position/alibi.hpp"
#include "attn/position/t5.hpp"

namespace lab_bias_test {

// These stand with the lab's tests because their fixture is JSON.

nlohmann::json transformers_biases(const char* kind) {
  return nlohmann::json::parse(std::ifstream(ATTN_FIXTURES "/biases.json")).at(kind);
}

TEST_CASE("T5's buckets are transformers' at every distance") {
  const auto settings = transformers_biases("t5");
  REQUIRE(settings.size() == 14);
  for (const auto& setting : settings) {
    const std::int64_t buckets = setting.at("buckets");
    const attn::position::T5Options options{setting.at("bidirectional"), setting.at("max_distance")};
    std::vector<std::vector<std::int64_t>> runs;
    for (std::int64_t distance = -2 * options.max_distance; distance <= 2 * options.max_distance;
         ++distance) {
      const std::int64_t bucket = attn::position::t5_bucket(distance, buckets, options);
      if (runs.empty() || runs.back()[1] != bucket) runs.push_back({distance, bucket});
    }
    CHECK(nlohmann::json(runs).dump() == setting.at("runs").dump());
  }
}

TEST_CASE("ALiBi's slopes are transformers'") {
  const auto series = transformers_biases("alibi").get<std::vector<std::vector<double>>>();
  REQUIRE(series.size() == 10);
  for (const std::vector<double>& expected : series) {
    const attn::position::Alibi alibi{std::ssize(expected)};
    for (std::size_t head = 0; head < expected.size(); ++head) {
      // transformers raises a rounded float to a power of up to twice the number of heads.
      const double rounding = 0x1p-24 * 2 * static_cast<double>(expected.size());
      CHECK(std::abs(alibi.slopes()[head] / expected[head] - 1) <= rounding);
    }
  }
}

}  // namespace lab_bias_test
