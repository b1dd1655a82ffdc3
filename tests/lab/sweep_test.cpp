// The eviction experiments on a scripted model, whose every result has a closed form.
#include "attn/lab/sweep.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "support/error_line.hpp"
#include "support/scripted_contest.hpp"
#include "support/temp_dir.hpp"

namespace sweep_test {

namespace fs = std::filesystem;
namespace lab = attn::lab;
using Tokens = ScriptedContest::Tokens;
using State = ScriptedContest::State;
using doctest::Approx;
using nlohmann::json;

fs::path fixture(const std::string& name) { return fs::path(ATTN_FIXTURES) / name; }
std::string bytes_of(const fs::path& path) { return lab::detail::read_file(path, 1U << 20U); }
bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
json from_transformers() { return lab::detail::read_json(fixture("questions.json")); }

std::size_t occurrences(const std::string& text, const std::string& part) {
  return text.size() - lab::detail::replace_all(text, part, part.substr(1)).size();
}

// ---- The text task. The vocabulary is a coin, and the full cache finds it fair.

/// Two passages of 10 + 3 tokens. The first's context ends in 0 and it goes on 1, 0, 0; the second's ends in
/// 1, and it goes on 0, 0, 1.
Tokens coin_text() { return {1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 0, 1}; }
constexpr lab::TextTask kCoinTask{.context = 10, .continuation = 3, .samples = 2};

/// Evicted caches give 0 odds of 9 to 1, but "good" gives it 1 to 3 in the second passage.
ScriptedContest coin_contest(std::vector<lab::MethodInfo> methods = {
                                 {"good", {{"window", std::int64_t{4}}}},
                                 {.name = "recency", .is_control = true}}) {
  return {std::move(methods), 2, [](const State& state, float* logits) {
            if (state.keep == 1) return;
            logits[0] = state.method == "good" && state.seen[9] == 1 ? -std::log(3.0F) : std::log(9.0F);
          }};
}

lab::SweepOptions untimed(const fs::path& resume = {}) {
  lab::SweepOptions options{.keep = {0.5, 1}, .seed = 7, .timing = false};
  if (!resume.empty()) options.resume = {resume, "coin"};
  return options;
}

void check_interval(const lab::Interval& interval, double low, double mean, double high) {
  CHECK(interval.low == Approx(low).epsilon(1e-6));
  CHECK(interval.mean == Approx(mean).epsilon(1e-6));
  CHECK(interval.high == Approx(high).epsilon(1e-6));
}

TEST_CASE("a text sweep's rows are the closed forms, on one prefill a sample") {
  const ScriptedContest contest = coin_contest();
  const lab::TextSweep sweep = lab::sweep_text(contest, coin_text(), kCoinTask, {.keep = {0.5, 1}});
  CHECK(contest.prefills == 2);
  REQUIRE(sweep.rows.size() == 5);
  const lab::TextRow& full = sweep.rows[0];
  CHECK(full.method == "full");
  check_interval(full.kl, 0, 0, 0);
  check_interval(full.perplexity, 2, 2, 2);

  const lab::TextRow& good = sweep.rows[1];
  const double nine = std::log(5.0 / 3);
  const double third = std::log(4.0 / 3) / 2;
  check_interval(good.kl, third, (nine + third) / 2, nine);
  check_interval(good.top1, 0, 0.5, 1);
  const double second = 1 / std::sqrt(0.25 * 0.75);
  check_interval(good.perplexity, 1 / 0.9, std::sqrt(second / 0.9), second);
  check_interval(good.gap("kl", "recency").value(), third - nine, (third - nine) / 2, 0);
  CHECK(good.gap("log_perplexity", "full").value().low == Approx(std::log(1 / 0.9 / 2)));
  CHECK(good.cache.total() == 500);
  CHECK(good.cache.payload == 480);
  CHECK(good.full_cache.total() == 1000);
  CHECK(good.attention.value().loss == 0.5);
  CHECK(good.attention.value().alr == 0.5);
  CHECK(good.eviction_seconds == 0.25);
  CHECK(good.decode_seconds > 0);
  CHECK(sweep.rows[2].kl.high == 0);
  CHECK(sweep.rows[2].gap("kl", "recency").value().low == 0);
  CHECK(sweep.samples_overlap());

  const json document = json::parse(to_json(sweep));
  CHECK(document["methods"][0]["settings"] == json{{"window", 4}});
  CHECK(document["rows"][1]["kl_minus_recency_low"] == Approx(third - nine));
  CHECK(document["rows"][1]["perplexity_high"] == Approx(second));
  CHECK(document["rows"][1]["eviction_ms"] == 250);
  CHECK(holds(to_table(sweep), "0.3273 [0.1438, 0.5108]"));
  CHECK(holds(to_table(sweep), "-0.1835 [-0.3670, 0.0000]"));
  CHECK(to_csv(sweep).starts_with("method,keep,control,kl,kl_low,kl_high,top1,"));
  CHECK(holds(to_csv(sweep), ",kl_minus_recency,"));
}

TEST_CASE(
    "each sample is a fresh draw, a method without a budget runs once, and a matched control has one rival") {
  std::set<std::uint64_t> seeds;
  const ScriptedContest contest(
      {{"a"}, {.name = "random:a", .is_control = true}, {.name = "b", .has_budget = false}}, 2,
      [&](const State& state, float* /*logits*/) {
        if (state.method == "random:a") seeds.insert(state.seed);
      });
  const lab::TextSweep sweep = lab::sweep_text(contest, coin_text(), kCoinTask, untimed());
  CHECK(seeds.size() == 2);
  CHECK(contest.evictions == 2 * 5);
  REQUIRE(sweep.rows.size() == 7);
  CHECK(sweep.rows[1].gap("kl", "matched"));
  CHECK_FALSE(sweep.rows[5].gap("kl", "matched"));
  CHECK_FALSE(sweep.rows[5].attention);
  CHECK_FALSE(sweep.rows[1].decode_seconds);
  lab::sweep_text(contest, coin_text(), kCoinTask, {.keep = {0.5}, .seed = 8});
  CHECK(seeds.size() == 4);
}

TEST_CASE("a gap to a control that holds other bytes is marked") {
  const auto table = [](bool has_budget) {
    const auto contest =
        coin_contest({{.name = "good", .has_budget = has_budget}, {.name = "recency", .is_control = true}});
    return to_table(lab::sweep_text(contest, coin_text(), kCoinTask, untimed()));
  };
  CHECK_FALSE(holds(table(true), "*"));
  CHECK(occurrences(table(false), "* ") == 2);  // one row, and the footnote
}

TEST_CASE("a text sweep refuses bad settings before any work, and names the least budget") {
  const TempDir folder;
  const auto refuses = [&](const std::vector<lab::MethodInfo>& methods, const lab::TextTask& task,
                           const std::vector<double>& keep, const std::string& cause) {
    const ScriptedContest contest = coin_contest(methods);
    const lab::SweepOptions options{.keep = keep, .resume = lab::Resume{folder.path() / "resume", "coin"}};
    check_error_line<attn::ArgumentError>([&] { lab::sweep_text(contest, coin_text(), task, options); },
                                          {cause});
    CHECK(contest.prefills == 0);
    CHECK(fs::is_empty(folder.path()));
  };
  refuses({{"good"}, {"picky"}}, {.context = 9, .continuation = 2, .samples = 1}, {0.9, 0.5},
          "picky needs 7. For 9 tokens, raise keep to 0.778 or more");
  refuses({{"good"}, {"good"}}, kCoinTask, {0.5}, "\"good\" is taken");
  refuses({{"full"}}, kCoinTask, {0.5}, "\"full\" is taken");
  refuses({{"good"}}, kCoinTask, {0.5, 0.5}, "0.5 twice");
  refuses({{"good"}}, kCoinTask, {std::nan("")}, "expected a share");
  refuses({{"good"}}, {.context = 10, .continuation = 3, .samples = 3}, {0.5}, "expected at least 15");
  refuses({{"good"}}, {.samples = 0}, {0.5}, "samples is 0");
}

// ---- Resuming.

TEST_CASE("a sweep that is interrupted anywhere resumes to the same result, and repeats no trial") {
  const TempDir folder;
  const fs::path whole = folder.path() / "whole";
  const std::string expected =
      to_json(lab::sweep_text(coin_contest(), coin_text(), kCoinTask, untimed(whole)));
  CHECK(expected == to_json(lab::sweep_text(coin_contest(), coin_text(), kCoinTask, untimed())));
  const std::string lines = bytes_of(whole);

  ScriptedContest stopped = coin_contest();
  stopped.interrupt_at = 5;
  const fs::path file = folder.path() / "resume";
  CHECK_THROWS_AS(lab::sweep_text(stopped, coin_text(), kCoinTask, untimed(file)),
                  ScriptedContest::Interrupted);
  const ScriptedContest rest = coin_contest();
  const lab::TextSweep resumed = lab::sweep_text(rest, coin_text(), kCoinTask, untimed(file));
  CHECK(to_json(resumed) == expected);
  CHECK(resumed.resumed_trials == 7);
  CHECK(rest.prefills == 1);
  CHECK(rest.evictions == 3);

  // A kill leaves some of the file's first bytes.
  const std::size_t header = lines.find('\n') + 1;
  for (const std::size_t size :
       {std::size_t{0}, std::size_t{5}, header - 1, header, header + 9, lines.size() - 1}) {
    CAPTURE(size);
    folder.write("resume", lines.substr(0, size));
    CHECK(to_json(lab::sweep_text(coin_contest(), coin_text(), kCoinTask, untimed(file))) == expected);
    CHECK(bytes_of(file) == lines);
  }
}

TEST_CASE("a version 1 resume file gives its own numbers") {
  const TempDir folder;
  const fs::path file = folder.write("resume", bytes_of(fixture("resume-v1.jsonl")));
  const ScriptedContest contest = coin_contest({{"good", {{"window", std::int64_t{4}}}}});
  lab::SweepOptions options = untimed(file);
  options.keep = {0.5};
  const lab::TextSweep sweep = lab::sweep_text(contest, coin_text(), kCoinTask, options);
  CHECK(contest.evictions == 1);
  CHECK(sweep.rows.at(1).kl_by_sample[0] == 0.125);
  CHECK(sweep.rows.at(1).kl_by_sample[1] == Approx(std::log(4.0 / 3) / 2));
  CHECK(std::isinf(sweep.rows.at(1).perplexity.mean));
}

TEST_CASE("a resume file of another sweep, or a damaged one, is refused and left as it was") {
  const TempDir folder;
  const fs::path file = folder.path() / "resume";
  const lab::SweepOptions same = untimed(file);
  lab::sweep_text(coin_contest(), coin_text(), kCoinTask, same);
  const std::string lines = bytes_of(file);
  const auto refuses = [&](const std::string& bytes, const ScriptedContest& contest, const Tokens& text,
                           const lab::SweepOptions& options, const std::string& cause) {
    folder.write("resume", bytes);
    check_error_line<lab::FileError>([&] { lab::sweep_text(contest, text, kCoinTask, options); },
                                     {file.string(), cause});
    CHECK(bytes_of(file) == bytes);
    CHECK(contest.prefills == 0);
  };
  lab::SweepOptions other = same;
  other.seed = 8;
  refuses(lines + "{\"torn", coin_contest(), coin_text(), other, "\"seed\" it has 7 where this one has 8");
  other = same;
  other.resume->model = "die";
  refuses(lines, coin_contest(), coin_text(), other, "\"model\"");
  Tokens text = coin_text();
  text.back() = 0;
  refuses(lines, coin_contest(), text, same, "\"text_digest\"");
  refuses(lines,
          coin_contest({{"good", {{"window", std::int64_t{5}}}}, {.name = "recency", .is_control = true}}),
          coin_text(), same, R"({"window":4}} where this one has)");
  using lab::detail::replace_all;
  refuses(replace_all(lines, "\"version\":1", "\"version\":2"), coin_contest(), coin_text(), same,
          "version 2");
  refuses(replace_all(lines, "\"numbers\"", "\"numbs\""), coin_contest(), coin_text(), same,
          "resume:2: is damaged");
  refuses("my only copy", coin_contest(), coin_text(), same, "not a sweep's resume file");

  lab::detail::Trials trials;
  const lab::detail::ResumeFile busy(folder.write("resume", ""), json::object(), trials);
  refuses(bytes_of(file), coin_contest(), coin_text(), same, "in use by another sweep");
}

TEST_CASE("a resume file keeps every bit of a number, finite or not") {
  const TempDir folder;
  const double inf = std::numeric_limits<double>::infinity();
  const lab::detail::Trial trial{{{"a", 0.1 + 0.2}, {"b", inf}, {"c", -inf}, {"d", -std::nan("")}}, {3, 1}};
  lab::detail::Trials trials;
  lab::detail::ResumeFile(folder.path() / "resume", json::object(), trials).add("one", trial);
  const lab::detail::ResumeFile again(folder.path() / "resume", json::object(), trials);
  CHECK(std::isnan(trials["one"].numbers.extract("d").mapped()));
  CHECK(trials["one"].numbers == std::map<std::string, double>{{"a", 0.1 + 0.2}, {"b", inf}, {"c", -inf}});
  CHECK(trials["one"].ids == trial.ids);
}

TEST_CASE("a model's digest follows its weights and not its folder") {
  const TempDir folder;
  folder.write("config.json", "a");
  folder.write("model.safetensors", "bc");
  folder.write("README.md", "ignored");
  CHECK(lab::model_digest(folder.path()) ==
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

// ---- Pictures.

TEST_CASE("a plot of many methods names each in one panel, and the controls in all") {
  std::vector<lab::MethodInfo> methods{{.name = "recency", .is_control = true}};
  for (int i = 0; i < 12; ++i) methods.push_back({"<m" + std::to_string(i) + ">"});
  lab::TextSweep sweep;
  for (const lab::MethodInfo& method : methods) {
    lab::TextRow& row = sweep.rows.emplace_back();
    row.method = method.name;
    row.is_control = method.is_control;
    row.cache = row.full_cache = {100};
  }
  const std::string svg = to_svg(sweep);
  CHECK(occurrences(svg, ">recency<") == 4);
  CHECK(occurrences(svg, "class=\"backdrop\"") == 4 * 9);
  for (int i = 0; i < 12; ++i) CHECK(occurrences(svg, ">&lt;m" + std::to_string(i) + "&gt;<") == 1);
}

TEST_CASE("the panels of both orders share an x axis") {
  lab::QuestionSweep sweep;
  for (const std::int64_t bytes : {100, 10, 100, 90}) {
    lab::QuestionRow& row = sweep.rows.emplace_back();
    row.method = bytes == 100 ? "full" : "some";
    row.cache = {bytes};
    row.full_cache = {100};
  }
  CHECK(occurrences(to_svg(sweep), ">20<") == 4);  // on both axes of both
}

TEST_CASE("the picture of kept tokens shades each by the share of heads that hold it") {
  const lab::KeptTokens kept = lab::kept_tokens(coin_contest({{"first"}}), Tokens(10, 0), 0.3);
  REQUIRE(kept.methods.size() == 1);
  const attn::Tensor<float>& share = kept.methods[0].share;
  CHECK(std::vector<float>(share.begin(), share.end()) ==
        std::vector<float>{0.5, 1, 1, 0.5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1});
  const std::string svg = to_svg(kept);
  CHECK(holds(svg, R"(stroke="#08306B" d="M1,0.5h2M7,1.5h3")"));
  CHECK(holds(svg, R"(stroke="#6BAED6" d="M0,0.5h1m2,0h1")"));
  CHECK(holds(svg, ">30%<"));
  CHECK_FALSE(holds(svg, ">7<"));  // ticks are evenly spaced
}

// ---- Prompts and data.

const lab::Tokenizer& tiny_tokenizer() {
  static const lab::Tokenizer tokenizer(fixture("models/smollm2/tokenizer.json"));
  return tokenizer;
}

lab::Chat chat_in(lab::ChatFormat format) { return {tiny_tokenizer(), {}, {.format = format}}; }

TEST_CASE("exact match and F1 are those of transformers' SQuAD metrics") {
  const json expected = from_transformers();
  for (const json& pair : expected["scores"]) {
    CAPTURE(pair);
    const lab::AnswerScores scores =
        lab::score_answer(pair[0].get<std::string>(), std::vector<std::string>{pair[1]});
    CHECK(scores.exact_match == (pair[2] == 1));
    CHECK(scores.f1 == Approx(pair[3].get<double>()));
  }
  const std::vector<std::string> answers{"blue", "red fox", "red hen and egg"};
  CHECK(lab::score_answer("red", answers).f1 == Approx(2.0 / 3));
  CHECK(lab::score_answer("Red fox.", answers).exact_match);
  CHECK(lab::score_answer("red \xE2\x80", answers).f1 == Approx(0.5));
}

TEST_CASE(
    "ChatML and Llama 3 prompts have the ids of transformers' templates, and part before the question") {
  const json expected = from_transformers();
  const TempDir folder;
  json llama3 = lab::detail::read_json(fixture("tokenizers/llama3.json"));
  llama3["added_tokens"] = expected["llama3_added_tokens"];
  const fs::path chatml = fixture("tokenizers/smollm2.json");
  for (const fs::path& file : {chatml, folder.write("tokenizer.json", llama3.dump())}) {
    const lab::Tokenizer tokenizer(file);
    const bool is_chatml = file == chatml;
    lab::ModelConfig config;
    config.eos_tokens = tokenizer.encode(is_chatml ? "<|im_end|>" : "<|eot_id|>");
    const lab::Chat chat(tokenizer, config, {.system = expected["system"].get<std::string>(), .bos = 0});
    for (const json& turn : expected[is_chatml ? "chatml" : "llama3"]) {
      CAPTURE(turn);
      CHECK(chat.ask(turn["context"], turn["question"]).prompt == turn["ids"].get<Tokens>());
    }
    const lab::Question asked = chat.ask("The keeper counted", "Who?");
    CHECK(asked.end_of_turn == config.eos_tokens[0]);
    CHECK(tokenizer.decode(lab::Ids(asked.prompt).subspan(static_cast<std::size_t>(asked.context_tokens)))
              .starts_with("\n\nWho?<|"));
  }
  CHECK(lab::Chat(tiny_tokenizer(), {}).format() == lab::ChatFormat::Plain);
  check_error_line<attn::ArgumentError>([] { chat_in(lab::ChatFormat::Llama3).ask("a", "b"); },
                                        {"<|begin_of_text|>", "plain"});

  const lab::Question plain =
      lab::Chat(tiny_tokenizer(), {}, {.system = "Be brief.", .bos = 0}).ask("Ships", "How many?");
  CHECK(tiny_tokenizer().decode(plain.prompt) ==
        "<|endoftext|>Be brief.\n\nShips\n\nQuestion: How many?\nAnswer:");
}

TEST_CASE("text that spells a special token stays text") {
  const json expected = from_transformers();
  const std::string text = expected["special_text"];
  for (const auto& item : expected["literal"].items()) {
    CAPTURE(item.key());
    const lab::Tokenizer tokenizer(fixture("tokenizers/" + item.key() + ".json"));
    CHECK(lab::Chat(tokenizer, {}).encode(text) == item.value().get<Tokens>());
  }
  const Tokens prompt = chat_in(lab::ChatFormat::ChatMl).ask(text, text).prompt;
  CHECK(std::count_if(prompt.begin(), prompt.end(), [](std::int32_t id) { return id <= 2; }) == 3);
}

TEST_CASE("data is read with its common spellings, as text or as token ids") {
  const TempDir folder;
  const auto examples = lab::read_examples(
      folder.write("data",
                   "\xEF\xBB\xBF"
                   R"({"context": "c", "question": "q", "answers": ["a", 12], "id": "first", "more": 1})"
                   "\r\n \r\n"
                   R"({"context": "c", "input": "in", "answers": {"text": ["a"], "answer_start": [0]}})"
                   "\n"
                   R"({"context": [5, 6], "question": [7], "answers": [[8, 9], [0]]})"
                   "\n"
                   R"({"context": "", "question": "q", "answer": "a"})"));
  REQUIRE(examples.size() == 4);
  CHECK(examples[0].given.answers == std::vector<std::string>{"a", "12"});
  CHECK(examples[0].given.id == "first");
  CHECK(examples[1].question == "in");
  CHECK(examples[1].given.id == "3");
  CHECK(examples[1].given.answers == examples[3].given.answers);
  const lab::Question ids = to_question(examples[2], chat_in(lab::ChatFormat::ChatMl));
  CHECK(ids.prompt == Tokens{5, 6, 7});
  CHECK(ids.context_tokens == 2);
  CHECK(ids.answers == std::vector<std::string>{"8 9", "0"});
}

TEST_CASE("a bad line of data is named by file and number") {
  const TempDir folder;
  const auto refuses = [&](const std::string& line, const std::string& cause) {
    const fs::path file = folder.write("data", R"({"context": "c", "question": "q", "answers": "a"})"
                                               "\n\n" +
                                                   line);
    check_error_line<lab::FileError>([&] { lab::read_examples(file); }, {file.string() + ":3: ", cause});
  };
  refuses("{", "one whole JSON object");
  refuses("[1]", "expected an object");
  refuses(R"({"contxt": "c"})", "no \"context\" among its keys (contxt)");
  refuses(R"({"context": null, "question": "q"})", "\"context\" is null");
  refuses(R"({"context": "c", "question": [1]})", "a string, as");
  refuses(R"({"context": [1, -1], "question": []})", "is -1; expected a token id");
  refuses(R"({"context": [4294967297], "question": []})", "expected a token id");
  refuses(R"({"context": "c", "question": "q", "answers": []})", "at least one");
  refuses(R"({"context": "c", "question": "q", "answers": ["a", [1]]})", "all to be strings");
  refuses(R"({"context": "c", "question": "q", "answers": 1.10})", "all to be strings");
  refuses(R"({"context": [1], "question": [], "answers": [1, 2]})", "[[1, 2]] for token ids");
  check_error_line<lab::FileError>([&] { lab::read_examples(folder.write("data", "\n")); }, {"no examples"});
}

// ---- Questions.

/// Replies with `reply(state)`, token by token after the prompt's `length`, and then with EOS.
ScriptedContest speaking(std::vector<lab::MethodInfo> methods, std::int64_t vocabulary, std::size_t length,
                         const std::function<Tokens(const State&)>& reply) {
  return {std::move(methods), vocabulary, [=](const State& state, float* logits) {
            const Tokens ids = reply(state);
            const std::size_t next = state.seen.size() - length;
            logits[next < ids.size() ? ids[next] : 2] = 1;
          }};
}

TEST_CASE("an answer's first token comes from the evicted cache, with the question in it or not") {
  const auto contest = speaking({{"some"}}, 20, 10, [](const State& state) {
    return Tokens{static_cast<std::int32_t>(state.at_eviction), state.method == "full" ? 3 : 4};
  });
  const lab::Question question{
      .prompt = Tokens(10, 1), .context_tokens = 6, .answers = {"9 3"}, .answers_are_ids = true};
  const auto sweep = lab::sweep_questions(contest, {question}, nullptr, {}, {.keep = {0.5}});
  CHECK(contest.prefills == 1);
  std::vector<Tokens> replies;
  for (const lab::Prediction& prediction : sweep.predictions) replies.push_back(prediction.ids);
  CHECK(replies == std::vector<Tokens>{{9, 3}, {9, 4}, {6, 3}, {6, 4}});
  REQUIRE(sweep.rows.size() == 4);
  CHECK(sweep.rows[0].exact_match.mean == 1);
  CHECK(sweep.rows[1].exact_match.mean == 0);
  CHECK(sweep.rows[1].f1.mean == 0.5);
  CHECK(sweep.rows[1].gap("f1", "full").value().mean == -0.5);
  CHECK(sweep.rows[3].seen == lab::QuestionSeen::After);
  CHECK(sweep.rows[3].f1.mean == 0);
  CHECK(sweep.rows[3].cache.total() == 300);
  CHECK(sweep.rows[3].cut == 0);
}

TEST_CASE("an answer ends with its turn or line, and one that the limit ends is flagged; all resume") {
  const lab::Tokenizer& tokenizer = tiny_tokenizer();
  const auto contest = speaking({}, tokenizer.size(), 4, [&](const State& state) {
    return tokenizer.encode(state.seen[0] == 5 ? "\n ships\nQ" : "ships<|endoftext|>" + std::string(40, '7'));
  });
  const auto ask = [](std::int32_t first, lab::AnswerForm form, std::optional<std::int32_t> end) {
    return lab::Question{.prompt = {first, 1, 1, 1},
                         .context_tokens = 2,
                         .answers = {"Ships"},
                         .form = form,
                         .end_of_turn = end};
  };
  const std::vector questions{ask(5, lab::AnswerForm::FirstLine, {}), ask(6, lab::AnswerForm::Whole, 0),
                              ask(6, lab::AnswerForm::Whole, {})};
  const TempDir folder;
  const lab::QuestionTask task{.seen = {lab::QuestionSeen::After}, .max_tokens = 10};
  const auto sweep =
      lab::sweep_questions(contest, questions, &tokenizer, task, untimed(folder.path() / "resume"));
  REQUIRE(sweep.predictions.size() == 3);
  CHECK(sweep.predictions[0].reply == "\n ships\n");
  CHECK(sweep.predictions[0].answer == "ships");
  CHECK(sweep.predictions[1].reply == "ships");
  CHECK(sweep.predictions[2].ids.size() == 10);
  CHECK(sweep.predictions[2].is_cut);
  CHECK(sweep.rows.at(0).cut == 1);
  check_interval(sweep.rows.at(0).exact_match, 0.2076596, 2.0 / 3, 0.9385081);
  CHECK(occurrences(to_json_lines(sweep), "\"cut\":true") == 1);
  CHECK(occurrences(to_json_lines(sweep), "}\n") == 3);

  const auto again =
      lab::sweep_questions(contest, questions, &tokenizer, task, untimed(folder.path() / "resume"));
  CHECK(contest.prefills == 3);
  CHECK(to_json(again) == to_json(sweep));
}

TEST_CASE("a question that is too long, or too short for a budget, is named before any work") {
  const ScriptedContest contest = coin_contest({{"picky"}});
  const auto refuses = [&](const Tokens& prompt, const std::string& cause) {
    const lab::Question good{Tokens(368, 1), 100, {"1"}, true};
    const lab::Question bad{.prompt = prompt,
                            .context_tokens = 10,
                            .answers = {"1"},
                            .answers_are_ids = true,
                            .origin = "data:7"};
    check_error_line<attn::ArgumentError>(
        [&] {
          lab::sweep_questions(contest, {good, bad}, nullptr, {}, untimed());
        },
        {"data:7: ", cause});
    CHECK(contest.prefills == 0);
  };
  refuses(Tokens(369, 1), "369 tokens and the reply up to 32; expected at most 400");
  refuses(Tokens(30, 1), "raise keep to 0.7 ");
  refuses(Tokens(30, 9), "no token 9");
}

TEST_CASE("passkeys lie at their depths in prompts of the exact length, and are found only while kept") {
  const lab::Tokenizer& tokenizer = tiny_tokenizer();
  const lab::Chat chat = chat_in(lab::ChatFormat::ChatMl);
  const std::string filler = "The keeper counted the ships. ";
  const lab::PasskeyTask task{.lengths = {380}, .depths = {0, 0.5, 1}, .samples = 2};
  const auto questions = lab::passkey_questions(chat, filler, task);
  REQUIRE(questions.size() == 6);
  std::set<std::string> keys;
  for (const lab::Question& question : questions) {
    const std::string& key = question.answers.at(0);
    const lab::TokenSpan at = question.hiding.value().key;
    const auto part = [&](std::int64_t first, std::int64_t count) {
      return tokenizer.decode(lab::Ids(question.prompt)
                                  .subspan(static_cast<std::size_t>(first), static_cast<std::size_t>(count)));
    };
    keys.insert(key);
    CHECK(key.size() == 5);
    CHECK(question.prompt.size() == 380);
    CHECK(part(0, 380).ends_with("assistant\nThe pass key is "));
    CHECK(part(at.first, at.count).starts_with(" The pass key is " + key + "."));
    CHECK_FALSE(holds(part(0, question.context_tokens), "What"));
    const std::int64_t start = questions[0].hiding.value().key.first;
    const auto room = static_cast<double>(question.context_tokens - start - at.count);
    CHECK(std::abs(static_cast<double>(at.first - start) / room - question.hiding.value().depth) <= 0.045);
  }
  CHECK(keys.size() == 6);
  check_error_line<attn::ArgumentError>([&] { lab::passkey_questions(chat, filler, {.lengths = {20}}); },
                                        {"length is 20", "at least"});

  // Once evicted, this model holds only a key at the very end. For any other it adds a digit.
  const auto contest = speaking({{"some"}}, tokenizer.size(), 380, [&](const State& state) {
    const auto asked = std::find_if(questions.begin(), questions.end(), [&](const lab::Question& question) {
      return std::equal(question.prompt.begin(), question.prompt.end(), state.seen.begin());
    });
    const bool is_held = state.keep == 1 || asked->hiding.value().depth == 1;
    return tokenizer.encode(" " + asked->answers[0] + (is_held ? ". 9" : "9."));
  });
  const auto sweep = lab::sweep_questions(contest, questions, &tokenizer,
                                          {{lab::QuestionSeen::After}, task.reply_tokens()}, {.keep = {0.5}});
  REQUIRE(sweep.rows.size() == 2);
  CHECK(sweep.rows[0].exact_match.mean == 1);
  CHECK(sweep.rows[1].exact_match.mean == Approx(1.0 / 3));
  std::vector<double> rates;
  for (const lab::QuestionRow& row : sweep.by_depth) rates.push_back(row.exact_match.mean);
  CHECK(rates == std::vector<double>{1, 0, 1, 0, 1, 1});
  CHECK(holds(to_table(sweep), "33 [10, 70]   0/2     0/2   2/2\n"));
  CHECK(holds(to_table(sweep), "-67 [-100, "));
}

}  // namespace sweep_test
