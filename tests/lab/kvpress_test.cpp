// The tokens that each method keeps, against kvpress's on the same queries, keys and values. The fixture has
// no ties, so the two must be identical. tests/scripts/make_kvpress_fixtures.py makes it.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attn/attn.hpp"
#include "attn/lab/safetensors.hpp"

namespace kvpress_tests {

namespace sel = attn::select;
using Cache = attn::DenseCache<float>;
using Pictures = std::vector<std::string>;

constexpr attn::Reference kExact{};
constexpr std::int32_t kLayers = 3;
constexpr std::int64_t kTokens = 64;
constexpr sel::SnapKv kSnapKv{.window = 4};
constexpr sel::L2Norm kKnorm{.whole_layers = 0};

std::filesystem::path stored(const char* name) {
  return std::filesystem::path(ATTN_FIXTURES) / "kvpress" / name;
}

/// One layer under one budget.
struct Trial {
  std::int32_t layer;
  std::int64_t budget;
  Cache cache{attn::Needs{.mass = true} | kSnapKv.needs() | sel::ExpectedAttention{}.needs()};

  static auto spec() {
    return attn::spec().position(attn::position::Rope{{.dim = 8}}).mask(attn::mask::Causal{});
  }

  void read(std::int64_t tokens) {
    static const attn::lab::detail::Safetensors file(stored("inputs.safetensors"));
    const auto part = [&, first = cache.seen()](const char* name) {
      const auto all = file.read(std::to_string(layer) + name);
      return attn::to_host(all.view().slice(2, first, tokens));
    };
    const auto q = part(".q");
    cache.append(kExact, spec(), part(".k"), part(".v"));
    cache.observe(kExact, spec(), q, attn::attend(kExact, spec(), q, cache).lse);
  }

  template <class Scorer>
  void evict(const Scorer& scorer, const sel::AnyBudget& limit) {
    sel::evict(kExact, spec(), cache, scorer, limit, layer);
  }

  /// As kvpress is given its budget.
  sel::Share share() const { return {static_cast<double>(budget) / kTokens}; }

  Pictures pictures() const {
    Pictures heads;
    for (std::int64_t head = 0; head < 4; ++head) {
      std::string& picture = heads.emplace_back(kTokens, '.');
      for (std::int64_t i = 0; i < cache.count(head / 2, head % 2); ++i)
        picture[static_cast<std::size_t>(cache.positions()(head / 2, head % 2, i))] = '#';
    }
    return heads;
  }
};

/// `run(trial)` reads the text and evicts.
template <class Run>
void check_steps(const std::string& press, const Run& run, bool is_same = true) {
  static const auto answers = nlohmann::json::parse(std::ifstream(stored("kept.json"))).at("kept");
  CAPTURE(press);
  for (const std::int64_t budget : {24, 40}) {
    for (std::int32_t layer = 0; layer < kLayers; ++layer) {
      CAPTURE(budget);
      CAPTURE(layer);
      Trial trial{layer, budget};
      run(trial);
      const Pictures theirs =
          answers.at(press).at(std::to_string(budget)).at(static_cast<std::size_t>(layer));
      CHECK((trial.pictures() == theirs) == is_same);
    }
  }
}

/// The same for one eviction after an exact prefill, which all presses share.
template <class Evict>
void check_press(const std::string& press, const Evict& evict, bool is_same = true) {
  static std::vector<Cache> prefilled;
  for (auto layer = static_cast<std::int32_t>(prefilled.size()); layer < kLayers; ++layer) {
    Trial trial{layer, kTokens};
    trial.read(kTokens);
    prefilled.push_back(trial.cache);
  }
  const auto run = [&](Trial& trial) {
    trial.cache = prefilled[static_cast<std::size_t>(trial.layer)];
    evict(trial);
  };
  check_steps(press, run, is_same);
}

template <class Scorer>
auto evicts_by(const Scorer& scorer) {
  return [scorer](Trial& trial) { trial.evict(scorer, trial.share()); };
}

template <class Scorer>
auto competes_by(const Scorer& scorer, double safeguard = 0.2) {
  return [=](Trial& trial) { trial.evict(scorer, sel::AdaKv{trial.share(), safeguard}); };
}

TEST_CASE("scorers keep the tokens that kvpress does") {
  check_press("snapkv", evicts_by(kSnapKv));
  check_press("knorm", evicts_by(kKnorm));
  check_press("streaming_llm", evicts_by(sel::StreamingLlm{.renumber = false}));
  check_press("tova", evicts_by(sel::Tova{}));
  check_press("keydiff", evicts_by(sel::KeyDiff{}));
  check_press("expected_attention", evicts_by(sel::ExpectedAttention{}));
}

TEST_CASE("Ada-KV frees the tokens that kvpress masks") {
  check_press("adakv_snapkv", competes_by(kSnapKv));
  check_press("adakv_knorm", competes_by(kKnorm, 0.5));
  check_press("adakv_expected_attention", competes_by(sel::ExpectedAttention{}));
}

struct ObservedAttention {
  static attn::Needs needs() { return {.mass = true}; }
  float operator()(const auto& token) const { return token.mass() / static_cast<float>(token.age() + 1); }
};

TEST_CASE("kvpress's observed attention is a mean over queries, and so is not H2O") {
  check_press("observed_attention", evicts_by(ObservedAttention{}));
  check_press("observed_attention", evicts_by(sel::H2O{}), false);
}

TEST_CASE("kvpress's pyramid tilts the window along with the rest, which is another steepness") {
  check_press("pyramidkv", [](Trial& trial) {
    constexpr double kBeta = 4;
    const auto budget = static_cast<double>(trial.budget);
    const double window = kSnapKv.window;
    const double last = std::max(budget / kBeta, 2 * budget - (kTokens - window));
    trial.evict(kSnapKv, sel::Pyramid{trial.share(), kLayers, (budget - window) / (last - window)});
  });
}

TEST_CASE("evicting twice is one press after another, and evicting between chunks a block press") {
  check_press("knorm_then_keydiff", [](Trial& trial) {
    trial.evict(kKnorm, trial.share());
    trial.evict(sel::KeyDiff{}, sel::Share{0.5});
  });
  check_steps("block_keydiff", [](Trial& trial) {
    trial.cache = Cache();
    while (trial.cache.seen() < kTokens) {
      trial.read(8);
      trial.evict(sel::KeyDiff{}, sel::Count{trial.budget});
    }
  });
}

}  // namespace kvpress_tests
