#pragma once

#include <string>
#include <vector>

#include "attn/lab/blend_sweep/method_names.hpp"
#include "flags.hpp"

inline void add_blend_method_flags(CLI::App& command, BlendFlags& flags) {
  std::vector<std::string> names(attn::lab::kBlendMethodNames.begin(), attn::lab::kBlendMethodNames.end());
  names.emplace_back("all");
  add_list_option(command, "--methods", flags.methods, CLI::detail::join(names, ", "), one_of(names));
  add_list_option(command, "--recompute", flags.recompute, "Shares of the chunks' tokens, from 0 to 1",
                  read_by(read_fraction));
  command.add_option("--controls", flags.controls, "Beside the baselines: random or none")
      ->transform(one_of({"random", "none"}));
  command.add_option("--check-layer", flags.check_layer, "The layer that picks the tokens, counted from 0")
      ->transform(at_least(0));
  command.add_option("--lead", flags.lead, "Prefill each chunk after a BOS token, or alone: bos or none")
      ->transform(one_of({"bos", "none"}));
  add_text_option(command, "--store", flags.store, "DIR", "Keep the chunks there and not in memory");
}

inline void add_blend_task_flags(CLI::App& command, BlendFlags& flags) {
  command.option_defaults()->group("Text");
  command.add_option("--chunk-tokens", flags.chunk_tokens, "Tokens in a chunk")->transform(at_least(1));
  add_number_option(command, "--question-tokens", flags.question_tokens,
                    "Tokens of the prompt after the chunks [16]")
      ->transform(at_least(1));
  add_number_option(command, "--continuation", flags.continuation, "Tokens measured after the prompt [32]")
      ->transform(at_least(0));
  command.add_flag("--no-attention-deviation", flags.no_attention_deviation, "Skip attention deviation");
  add_text_option(command, "--layers-csv", flags.layers_csv, "FILE",
                  "Also write each layer's numbers as CSV");

  command.option_defaults()->group("Questions and your data");
  command.add_option("--filler-words", flags.filler_words, "questions: words of --text added to each chunk")
      ->transform(at_least(0));
  add_text_option(command, "--data", flags.data, "FILE", "JSON Lines with chunks, question and answers")
      ->excludes("--task");
  command.add_option("--max-tokens", flags.max_tokens, "--data: the most tokens in a reply")
      ->transform(at_least(1));
  add_chat_flags(command, flags);
}

inline void refuse_idle_flags(const CLI::App& command, const BlendFlags& flags) {
  const bool is_data = flags.data.has_value();
  const bool is_questions = flags.task == "questions";
  refuse_unless(command, !is_data, {"--text", "--chunks", "--samples"},
                "the text and questions tasks; --data reads every line whole");
  refuse_unless(
      command, !is_data && !is_questions,
      {"--chunk-tokens", "--question-tokens", "--continuation", "--no-attention-deviation", "--layers-csv"},
      "the text task");
  refuse_unless(command, is_questions, {"--filler-words"}, "--task questions");
  refuse_unless(command, !is_questions || flags.filler_words > 0, {"--text"},
                "the text task and --filler-words");
  refuse_unless(command, is_data, {"--max-tokens"}, "--data");
  refuse_unless(command, is_data || is_questions, {"--chat", "--system", "--max-length", "--predictions"},
                "--task questions and --data");
}

inline void add_blend_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "blend", "Measure CacheBlend's quality and speed, by the share recomputed", common);
  BlendFlags& flags = runs(command, run_blend, common);
  command.add_option("--task", flags.task, "text, or questions that need two chunks; see also --data")
      ->transform(one_of({"text", "questions"}));
  add_blend_method_flags(command, flags);
  add_number_option(command, "--chunks", flags.chunks, "Chunks in a prompt [6, or as many as fit]")
      ->transform(at_least(1));
  command.add_option("--samples", flags.samples, "Passages of the text, or questions")
      ->transform(at_least(1));
  add_seed(command, flags.seed, "Seeds random, the questions and the bootstrap");
  add_bos(command, flags.bos);
  command.add_flag("--no-timing", flags.no_timing, "Measure no speed, so that runs are identical");
  add_output_flags(command, flags.outputs, "Also plot quality, time and deviation");
  add_text_option(command, "--json-file", flags.json_file, "FILE", "Also write the JSON document");
  add_blend_task_flags(command, flags);
  command.parse_complete_callback([&command, &flags] { refuse_idle_flags(command, flags); });
}
