#pragma once

#include <string>
#include <vector>

#include "attn/lab/blend_sweep/question_sweep.hpp"
#include "attn/lab/blend_sweep/report.hpp"
#include "attn/lab/sweep/question_report.hpp"

namespace attn::lab {
namespace detail {

inline Json answer_fields(const AnswerSummary& answers) {
  Json fields = {{"examples", answers.examples}, {"cut", answers.cut}};
  add_interval(fields, "exact_match", answers.exact_match);
  add_interval(fields, "f1", answers.f1);
  return fields;
}

inline Json rows_of(const std::vector<BlendQuestionRow>& rows) {
  Json list = Json::array();
  for (const BlendQuestionRow& row : rows) list.push_back(blend_row_fields(row, answer_fields(row)));
  return list;
}

inline Json ablations_of(const BlendQuestionSweep& sweep) {
  Json list = Json::array();
  for (const auto& [name, answers] : sweep.ablations) {
    list.push_back({{"method", name}});
    list.back().update(answer_fields(answers));
  }
  return list;
}

inline Json predictions_of(const BlendQuestionSweep& sweep) {
  Json list = Json::array();
  for (const BlendPrediction& prediction : sweep.predictions) {
    const Question& question = sweep.questions[prediction.question];
    list.push_back({{"example", prediction.question},
                    {"id", question.id},
                    {"method", prediction.method},
                    {"recompute", number_or_null(prediction.recompute)}});
    list.back().update(reply_fields(prediction, question));
  }
  return list;
}

inline Json document_of(const BlendQuestionSweep& sweep) {
  Sha256 hash;
  for (const Question& question : sweep.questions)
    hash.update(json_line({question.prompt, question.chunk_ends, Json(question.answers)}));
  Json document = with_blend_settings({{"examples", sweep.questions.size()},
                                       {"examples_digest", hash.hex()},
                                       {"max_tokens", sweep.task.max_tokens}},
                                      sweep);
  document["rows"] = rows_of(sweep.rows);
  document["baselines"] = rows_of(sweep.baselines);
  document["ablations"] = ablations_of(sweep);
  document["predictions"] = predictions_of(sweep);
  return document;
}

inline std::string ablation_table(const BlendQuestionSweep& sweep) {
  if (sweep.ablations.empty()) return {};
  Table table({"prompt", "exact match %", "F1 %"});
  for (const auto& [name, answers] : sweep.ablations)
    table.add({name, cell(answers.exact_match, 0, 100), cell(answers.f1, 0, 100)});
  return "\nFull prefill, without a chunk that the answer needs\n\n" + table.text();
}

}  // namespace detail

/// For the terminal: answers and time with full prefill first, the paired gaps, and the ablations.
inline std::string to_table(const BlendQuestionSweep& sweep) {
  using detail::cell;
  const detail::Cells header = {"exact match %", "F1 %", "KL (nats)", "first token ms", "speed-up"};
  return detail::blend_table(detail::baselines_and_rows(sweep), header,
                             [](const BlendQuestionRow& row) {
                               return detail::with_time(
                                   {cell(row.exact_match, 0, 100), cell(row.f1, 0, 100), cell(row.kl, 4)},
                                   row);
                             }) +
         detail::blend_gap_table(sweep.rows, "exact_match",
                                 "Exact match % less a control's on the same questions (above 0 is better)",
                                 0, 100) +
         detail::blend_gap_table(sweep.rows, "kl",
                                 "KL less a control's on the same questions (below 0 is better)", 4) +
         detail::ablation_table(sweep);
}

/// The baselines, the rows, and then the ablations.
inline std::string to_csv(const BlendQuestionSweep& sweep) {
  detail::Json rows = detail::rows_of(detail::baselines_and_rows(sweep));
  for (const detail::Json& ablation : detail::ablations_of(sweep)) rows.push_back(ablation);
  return detail::rows_as_csv(rows);
}

/// The settings, the rows, the baselines, the ablations and every prediction.
inline std::string to_json(const BlendQuestionSweep& sweep) {
  return detail::json_line(detail::document_of(sweep));
}

/// A line of JSON for each prediction.
inline std::string to_json_lines(const BlendQuestionSweep& sweep) {
  std::string lines;
  for (const auto& prediction : detail::predictions_of(sweep)) lines += detail::json_line(prediction);
  return lines;
}

/// Panels of exact match, F1, KL and time against the share.
inline std::string to_svg(const BlendQuestionSweep& sweep,
                          const std::string& title = "Answers after blending") {
  const auto percent = [&](const std::string& name, Interval AnswerSummary::*score) {
    Plot plot = detail::without_prefix(
        detail::against_share(sweep, name, name + " (%)", [=](const AnswerSummary& row) {
          return Interval{100 * (row.*score).mean, 100 * (row.*score).low, 100 * (row.*score).high};
        }));
    plot.y_reach = {0, 100};
    return plot;
  };
  std::vector<Plot> panels = detail::kl_and_time_plots(sweep);
  panels.insert(panels.begin(),
                {percent("Exact match", &AnswerSummary::exact_match), percent("F1", &AnswerSummary::f1)});
  return to_svg(panels, title);
}

}  // namespace attn::lab
