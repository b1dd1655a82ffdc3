#include "attn/lab/tokenizer.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/real_model.hpp"
#include "support/temp_dir.hpp"

namespace lab_tokenizer_test {

using attn::lab::FileError;
using attn::lab::Tokenizer;
using attn::lab::detail::read_json;
using doctest::Contains;
using Ids = std::vector<std::int32_t>;
using Json = nlohmann::json;

std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(ATTN_FIXTURES) / "tokenizers" / (name + ".json");
}

/// Written by the `tokenizers` package, through tests/scripts/make_tokenizer_fixtures.py.
const Json& expected() {
  static const Json document = read_json(fixture("expected"));
  return document;
}

void check_against_package(const Tokenizer& tokenizer, const Json& answers) {
  CHECK(tokenizer.size() == answers.at("size").get<std::int64_t>());
  CHECK(tokenizer.prefix() == answers.at("prefix").get<Ids>());
  const Json& texts = expected().at("texts");
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const auto text = texts[i].get<std::string>();
    CAPTURE(text);
    const auto ids = answers.at("ids").at(i).get<Ids>();
    CHECK(tokenizer.encode(text) == ids);
    // The package turns bytes that are not UTF-8 into U+FFFD.
    const auto decoded = answers.at("decoded").at(i).get<std::string>();
    if (decoded.find("\uFFFD") == std::string::npos) CHECK(tokenizer.decode(ids) == decoded);
  }
}

/// A fixture with the value at one JSON pointer replaced.
Tokenizer edited(const std::string& name, const std::string& pointer, const Json& value) {
  Json document = read_json(fixture(name));
  document[Json::json_pointer(pointer)] = value;
  const TempDir folder;
  return Tokenizer(folder.write("tokenizer.json", document.dump()));
}

void check_refused(const std::string& name, const std::string& pointer, const Json& value,
                   const std::string& cause) {
  const std::string message = "tokenizer.json: " + cause;
  CHECK_THROWS_WITH_AS(edited(name, pointer, value), Contains(message.c_str()), FileError);
}

Tokenizer with_pattern(const std::string& pattern) {
  return edited("qwen2", "/pre_tokenizer/pretokenizers/0/pattern/Regex", pattern);
}

std::string repeat(std::string_view part, std::size_t times) {
  std::string text;
  for (std::size_t i = 0; i < times; ++i) text += part;
  return text;
}

TEST_CASE("each kind of tokenizer gives the ids and text of the tokenizers package") {
  REQUIRE(expected().at("trained").size() == 12);
  for (const auto& kind : expected().at("trained").items()) {
    CAPTURE(kind.key());
    check_against_package(Tokenizer(fixture(kind.key())), kind.value());
  }
}

TEST_CASE("real tokenizers give the ids and text of the tokenizers package" *
          doctest::test_suite("real-model")) {
  REQUIRE(expected().at("real").size() == 2);
  for (const auto& model : expected().at("real").items()) {
    CAPTURE(model.key());
    if (const auto folder = real_model(model.key())) {
      check_against_package(Tokenizer(*folder / "tokenizer.json"), model.value());
    }
  }
}

TEST_CASE("decoding more ids only appends, even within a character") {
  const std::string text = "  the \U00010348 ships";
  for (const std::string name : {"gpt2", "llama2"}) {
    CAPTURE(name);
    const Tokenizer tokenizer(fixture(name));
    const Ids ids = tokenizer.encode(text);
    std::string shown;
    bool ended_within_character = false;
    for (std::size_t count = 0; count <= ids.size(); ++count) {
      const std::string longer = tokenizer.decode(std::span(ids).first(count));
      CHECK(longer.starts_with(shown));
      shown = longer;
      ended_within_character = ended_within_character || shown.ends_with("\xF0\x90");
    }
    CHECK(shown == text);
    CHECK(ended_within_character);
  }
}

TEST_CASE("ids outside the vocabulary decode to nothing") {
  const Tokenizer tokenizer(fixture("gpt2"));
  CHECK(tokenizer.decode(Ids{-1, static_cast<std::int32_t>(tokenizer.size()), 0, 1 << 30}) ==
        "<|endoftext|>");
}

TEST_CASE("an added token with a Latin-1 letter decodes to itself") {
  const Tokenizer tokenizer = edited("gpt2", "/added_tokens/1/content", "<caf\u00e9>");
  const Ids ids = tokenizer.encode("<caf\u00e9>");
  CHECK(ids.size() == 1);
  CHECK(tokenizer.decode(ids) == "<caf\u00e9>");
}

TEST_CASE("an old Metaspace without add_prefix_space puts no marker in front") {
  const Ids bare = edited("old-metaspace", "/pre_tokenizer/add_prefix_space", false).encode("a");
  CHECK(bare == Ids{read_json(fixture("old-metaspace"))["model"]["vocab"]["a"].get<std::int32_t>()});
}

TEST_CASE("encode refuses invalid UTF-8") {
  CHECK_THROWS_WITH_AS((void)Tokenizer(fixture("gpt2")).encode("ok\xFF"), Contains("UTF-8 at byte 2"),
                       attn::ArgumentError);
}

// Quadratic time would take hours on these.
TEST_CASE("long runs without a break survive a round trip" * doctest::test_suite("long")) {
  const std::vector<std::string> runs{repeat(" ", 200'000) + "x", repeat("a", 200'000),
                                      repeat("the 7", 40'000)};
  for (const std::string name : {"gpt2", "qwen2", "llama2"}) {
    CAPTURE(name);
    const Tokenizer tokenizer(fixture(name));
    for (const std::string& run : runs) CHECK((tokenizer.decode(tokenizer.encode(run)) == run));
  }
}

/// Byte-pair encoding by its definition: one merge at a time, the earliest rule first, then the leftmost.
std::vector<std::string> merged_plainly(const std::string& word,
                                        const std::vector<std::vector<std::string>>& rules) {
  std::vector<std::string> tokens;
  for (const char letter : word) tokens.emplace_back(1, letter);
  for (auto rule = rules.begin(); rule != rules.end();) {
    const auto left = std::search(tokens.begin(), tokens.end(), rule->begin(), rule->end());
    if (left == tokens.end()) {
      ++rule;
      continue;
    }
    *left += left[1];
    tokens.erase(left + 1);
    rule = rules.begin();
  }
  return tokens;
}

TEST_CASE("a long word merges in the rules' order, also where a merge makes an earlier rule apply") {
  const std::vector<std::vector<std::string>> rules{{"ab", "a"},  {"a", "b"},    {"bb", "b"},
                                                    {"b", "b"},   {"a", "a"},    {"b", "a"},
                                                    {"aa", "aa"}, {"aba", "ba"}, {"ab", "aba"}};
  Json vocab{{"a", 0}, {"b", 1}};
  for (const auto& rule : rules) vocab.emplace(rule[0] + rule[1], vocab.size());
  const Json document{{"model", {{"vocab", vocab}, {"merges", rules}}}, {"decoder", {{"type", "Fuse"}}}};
  const TempDir folder;
  const Tokenizer tokenizer(folder.write("tokenizer.json", document.dump()));
  std::minstd_rand random(1);
  for (const std::size_t length : {100U, 300U, 700U}) {
    std::string word;
    while (word.size() < length) word += random() % 5 < 3 ? 'a' : 'b';
    Ids ids;
    for (const std::string& token : merged_plainly(word, rules)) ids.push_back(vocab.at(token));
    CHECK(tokenizer.encode(word) == ids);
  }
}

TEST_CASE("a tokenizer whose steps or added tokens pass their limits is refused") {
  const auto steps = [](std::size_t count) {
    return Json{{"type", "Sequence"}, {"normalizers", std::vector(count, Json{{"type", "NFC"}})}};
  };
  CHECK(edited("qwen2", "/normalizer", steps(64)).encode("a").size() == 1);
  check_refused("qwen2", "/normalizer", steps(65), "normalizer has more than the limit of 64 steps");
  const std::string longest(1024, 'x');
  CHECK(edited("gpt2", "/added_tokens/1/content", longest).encode(longest).size() == 1);
  check_refused("gpt2", "/added_tokens/1/content", longest + "x",
                "added_tokens[1].content has 1025 bytes; the limit is 1024");
}

TEST_CASE("so is one whose added tokens pass their limit together" * doctest::test_suite("long")) {
  const std::string longest(1024, 'x');
  Json many = Json::array();
  const std::size_t first = read_json(fixture("gpt2"))["model"]["vocab"].size();
  for (std::size_t id = first; id <= first + 8192; ++id) {
    many.push_back({{"id", id}, {"content", (std::to_string(id) + longest).substr(0, 1024)}});
  }
  check_refused("gpt2", "/added_tokens", many, "added_tokens has more than the limit of 8388608 bytes");
}

TEST_CASE("NFC sorts a long run of marks by combining class") {
  const Tokenizer tokenizer(fixture("qwen2"));
  const std::string sorted = "q" + repeat("\u0323", 50'000) + repeat("\u0307", 50'000);
  CHECK((tokenizer.decode(tokenizer.encode("q" + repeat("\u0307\u0323", 50'000))) == sorted));
}

TEST_CASE("a pattern may repeat a group or match nothing, but not backtrack for ever") {
  const std::string run = repeat("a ", 20'000);
  CHECK((with_pattern("(?:a| )+").encode(run) == with_pattern("z").encode(run)));
  CHECK(with_pattern("z*").encode("the \u706f").size() == with_pattern(".").encode("the \u706f").size());
  CHECK_THROWS_WITH_AS((void)with_pattern("(?:a|aa)+[xy]").encode(repeat("a", 100)),
                       Contains("the Split pattern fails on this text"), FileError);
}

TEST_CASE("pattern syntax that PCRE2 would read differently is refused by name") {
  for (const std::string syntax :
       {R"(\h)", R"(\w)", R"(\b)", R"(\p{Han})", "^", "$", "{1,3}+", "{,3}", "(?i:ss)"}) {
    const std::string cause = "the Split pattern uses \"" + syntax + "\"";
    CHECK_THROWS_WITH_AS(with_pattern("a" + syntax), Contains(cause.c_str()), FileError);
  }
  CHECK_THROWS_WITH_AS(with_pattern("[a-z&&b]"), Contains("uses \"&&\""), FileError);
  CHECK_THROWS_WITH_AS(with_pattern("(a"), Contains("\"(a\" is invalid"), FileError);
}

TEST_CASE("unsupported parts of tokenizer.json are refused by name") {
  check_refused("qwen2", "/model/type", "Unigram", R"(model.type "Unigram" is not supported)");
  check_refused("qwen2", "/model/dropout", 0.5, "model.dropout 0.5 is not");
  check_refused("qwen2", "/model/end_of_word_suffix", "</w>", R"(model.end_of_word_suffix "</w>" is not)");
  check_refused("qwen2", "/normalizer/type", "NFKC", R"(normalizer.type "NFKC" is not)");
  check_refused("qwen2", "/pre_tokenizer/type", "Whitespace", R"(pre_tokenizer.type "Whitespace" is not)");
  check_refused("qwen2", "/pre_tokenizer/pretokenizers/0/behavior", "Removed",
                R"(pre_tokenizer.pretokenizers[0].behavior "Removed" is not)");
  check_refused("qwen2", "/pre_tokenizer/pretokenizers/2/type", "Digits",
                R"(pre_tokenizer.pretokenizers[2].type "Digits" is not supported; expected no step after)");
  check_refused("qwen2", "/decoder/type", "WordPiece", R"(decoder.type "WordPiece" is not)");
  check_refused("llama2", "/decoder/decoders/3/stop", 1, "decoder.decoders[3].stop 1 is not");
  check_refused("llama2", "/normalizer/normalizers/1/pattern/Regex", " +",
                R"(normalizer.normalizers[1].pattern.Regex " +" is not)");
  check_refused("llama2", "/post_processor/type", "Other\n", R"(post_processor.type "Other\n" is not)");
  check_refused("mistral", "/pre_tokenizer/prepend_scheme", "last",
                R"(pre_tokenizer.prepend_scheme "last" is not)");
}

TEST_CASE("damage to tokenizer.json is reported with its field") {
  check_refused("gpt2", "", Json::array(), "the document is a list of 0; expected an object");
  check_refused("gpt2", "/model", nullptr, "model is missing; expected an object");
  check_refused("gpt2", "/model/vocab/a", -1, "model.vocab.a is -1; expected a whole number");
  check_refused("gpt2", "/model/vocab/a", 4'000'000'000U, "model.vocab.a is 4000000000; expected");
  check_refused("gpt2", "/model/vocab/a", 0, R"(model.vocab.a has id 0, and so has "<|endoftext|>")");
  check_refused("gpt2", "/model/merges/2", "a", R"(model.merges[2] is "a"; expected two tokens)");
  check_refused("gpt2", "/model/merges/2", "z z", R"(model.merges[2] needs the token "zz")");
  check_refused("qwen2", "/model/merges/0/2", "a", "model.merges[0] is a list of 3; expected two tokens");
  check_refused("qwen2", "/model/byte_fallback", "no",
                R"(model.byte_fallback is "no"; expected true or false)");
  check_refused("qwen2", "/added_tokens/0/id", 7, "added_tokens[0].id is 7; expected 0");
  check_refused("qwen2", "/added_tokens/2/content", "<|im_start|>", "added_tokens[2] repeats");
  check_refused("llama2", "/post_processor/special_tokens/<s>/ids/0", 9999,
                "post_processor.special_tokens.<s>.ids[0] is 9999; expected an id below");
  CHECK_THROWS_WITH_AS((void)edited("old-metaspace", "/model/unk_token", "<?>").encode("\u9f8d"),
                       Contains(R"(needs model.unk_token "<?>")"), FileError);
}

}  // namespace lab_tokenizer_test
