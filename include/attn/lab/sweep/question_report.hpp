#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "attn/lab/sweep/question_sweep.hpp"
#include "attn/lab/sweep/report.hpp"

namespace attn::lab {
namespace detail {

inline Json rows_of(const std::vector<QuestionRow>& rows) {
  Json list = Json::array();
  for (const QuestionRow& row : rows) {
    Json own = {{"question_seen", name_of(row.seen)}};
    if (row.length) own.update({{"length", *row.length}, {"depth", number_or_null(row.depth)}});
    own.update({{"examples", row.examples}, {"cut", row.cut}});
    add_interval(own, "exact_match", row.exact_match);
    add_interval(own, "f1", row.f1);
    list.push_back(row_fields(row, own));
  }
  return list;
}

inline Json reply_fields(const Reply& reply, const Question& question) {
  return {{"prediction", reply.answer},
          {"answers", question.answers},
          {"exact_match", reply.scores.exact_match},
          {"f1", reply.scores.f1},
          {"cut", reply.is_cut},
          {"reply", reply.reply},
          {"reply_ids", reply.ids},
          {"prompt_tokens", question.prompt.size()}};
}

inline Json predictions_of(const QuestionSweep& sweep) {
  Json list = Json::array();
  for (const Prediction& prediction : sweep.predictions) {
    const Question& question = sweep.questions[prediction.question];
    Json fields = {{"example", prediction.question},
                   {"id", question.id},
                   {"method", prediction.method},
                   {"keep", prediction.keep},
                   {"question_seen", name_of(prediction.seen)}};
    fields.update(reply_fields(prediction, question));
    fields["tokens_at_eviction"] = tokens_at_eviction(question, prediction.seen);
    list.push_back(fields);
  }
  return list;
}

inline Json document_of(const QuestionSweep& sweep) {
  Json document = settings_of(sweep);
  document["max_length"] = sweep.task.max_length ? Json(*sweep.task.max_length) : Json();
  document["rows"] = rows_of(sweep.rows);
  if (!sweep.by_depth.empty()) document["by_depth"] = rows_of(sweep.by_depth);
  document["predictions"] = predictions_of(sweep);
  return document;
}

/// The rows of each order and length; each block starts with the full cache.
inline std::vector<std::vector<QuestionRow>> blocks_of(const QuestionSweep& sweep) {
  std::vector<std::vector<QuestionRow>> blocks;
  for (const QuestionRow& row : sweep.rows) {
    if (row.method == kFullCache) blocks.emplace_back();
    blocks.back().push_back(row);
  }
  return blocks;
}

inline std::string heading_of(const QuestionRow& row) {
  return join(row.length ? join(*row.length, " tokens, question ") : "Question ", name_of(row.seen),
              " eviction");
}

inline std::string passkey_table(const std::vector<QuestionRow>& block,
                                 const std::vector<QuestionRow>& by_depth) {
  const auto depths_of = [&](const QuestionRow& row) {
    std::vector<QuestionRow> parts = by_depth;
    std::erase_if(parts, [&](const QuestionRow& part) {
      return part.seen != row.seen || part.length != row.length || part.method != row.method ||
             part.keep != row.keep;
    });
    return parts;
  };
  Cells header = {"bytes %", "found %"};
  for (const QuestionRow& part : depths_of(block.front()))
    header.push_back(join("at ", part.depth.value_or(0)));
  return table_of(block, header, [&](const QuestionRow& row) {
    Cells cells = {cell(row.share_held(), 1, 100), cell(row.exact_match, 0, 100)};
    for (const QuestionRow& part : depths_of(row)) {
      cells.push_back(
          join(cell(part.exact_match.mean, 0, static_cast<double>(part.examples)), "/", part.examples));
    }
    return cells;
  });
}

inline std::string answer_table(const std::vector<QuestionRow>& block) {
  const Cells header = {"bytes %", "exact match %", "F1 %", "cut", "eviction ms", "decode tokens/s"};
  return table_of(block, header, [](const QuestionRow& row) {
    return Cells{
        cell(row.share_held(), 1, 100), cell(row.exact_match, 1, 100),       cell(row.f1, 1, 100),
        std::to_string(row.cut),        cell(row.eviction_seconds, 1, 1000), cell(tokens_per_second(row), 1)};
  });
}

}  // namespace detail

/// For the terminal: a table for each order and each passkey length, with 95% intervals.
inline std::string to_table(const QuestionSweep& sweep) {
  std::string text;
  for (const auto& block : detail::blocks_of(sweep)) {
    text += detail::join(text.empty() ? "" : "\n", detail::heading_of(block.front()), "\n\n");
    if (block.front().length) {
      text += detail::passkey_table(block, sweep.by_depth);
      text +=
          detail::gap_table(block, "exact_match",
                            "Found % less a control's on the same keys (above 0 is better)", 0, 100, true);
    } else {
      text += detail::answer_table(block);
      text += detail::gap_table(block, "f1", "F1 less a control's on the same examples (above 0 is better)",
                                1, 100, true);
    }
  }
  return text;
}

/// The rows, and then those by depth.
inline std::string to_csv(const QuestionSweep& sweep) {
  std::vector<QuestionRow> rows = sweep.rows;
  rows.insert(rows.end(), sweep.by_depth.begin(), sweep.by_depth.end());
  return detail::rows_as_csv(detail::rows_of(rows));
}

/// The settings, the rows and every prediction.
inline std::string to_json(const QuestionSweep& sweep) {
  return detail::json_line(detail::document_of(sweep));
}

/// A line of JSON for each prediction.
inline std::string to_json_lines(const QuestionSweep& sweep) {
  std::string lines;
  for (const auto& prediction : detail::predictions_of(sweep)) lines += detail::json_line(prediction);
  return lines;
}

/// Keys found, or F1, against the bytes held: a panel for each order and length, and more for many methods.
inline std::string to_svg(const QuestionSweep& sweep,
                          const std::string& title = "Answers against bytes held") {
  std::vector<double> shares;  // all panels get one x axis
  for (const QuestionRow& row : sweep.rows) shares.push_back(100 * row.share_held());
  std::vector<std::vector<Plot>> blocks;
  for (const auto& block : detail::blocks_of(sweep)) {
    const bool is_passkey = block.front().length.has_value();
    Plot plot = detail::against_bytes(block, is_passkey ? &QuestionRow::exact_match : &QuestionRow::f1, 100);
    plot.title = detail::heading_of(block.front());
    plot.y_label = is_passkey ? "Keys found (%)" : "F1 (%)";
    plot.y_reach = {0, 100};
    plot.x_reach = shares;
    plot.log_x = detail::crowds_linear_axis(sweep.rows);
    blocks.push_back(detail::untangled(plot, 4));
  }
  // The two orders of the same methods go side by side.
  std::vector<Plot> panels;
  for (std::size_t part = 0; !blocks.empty() && part < blocks.front().size(); ++part) {
    for (const std::vector<Plot>& block : blocks) panels.push_back(block[part]);
  }
  return to_svg(panels, title);
}

}  // namespace attn::lab
