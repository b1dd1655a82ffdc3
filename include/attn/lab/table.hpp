#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/lab/printable.hpp"

namespace attn::lab {

/// A table for the terminal: the first column aligned left, as names are, and the others right, as numbers.
class Table {
 public:
  explicit Table(std::vector<std::string> header) : widths_(header.size()) {
    if (header.empty()) attn::detail::fail<ArgumentError>("Table: the header is empty; expected a column");
    add(std::move(header));
  }

  void add(std::vector<std::string> row) {
    if (row.size() != widths_.size()) {
      attn::detail::fail<ArgumentError>("Table::add: the row has ", row.size(), " cells; expected ",
                                        widths_.size(), ", as in the header");
    }
    Row& cells = rows_.emplace_back();
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths_[column] = std::max(widths_[column], cells.emplace_back(row[column]).width);
    }
  }

  /// The header, a rule and the rows, each ending in a newline.
  std::string text() const {
    Row rule;
    for (const std::size_t width : widths_) rule.emplace_back(std::string(width, '-'));
    std::string lines = line(rows_.front()) + line(rule);
    for (std::size_t row = 1; row < rows_.size(); ++row) lines += line(rows_[row]);
    return lines;
  }

  /// The header and the rows, with commas between cells. A cell that a spreadsheet would run as a formula
  /// gets an apostrophe in front.
  std::string csv() const {
    std::string lines;
    for (const Row& cells : rows_) {
      for (const detail::Printable& cell : cells) lines += csv_cell(cell.text) + ',';
      lines.back() = '\n';
    }
    return lines;
  }

 private:
  using Row = std::vector<detail::Printable>;

  static std::string csv_cell(std::string text) {
    const bool is_number = text.find_first_not_of("0123456789+-.e") == std::string::npos;
    if (!is_number && text.find_first_of("=+-@") == 0) text.insert(0, 1, '\'');
    if (text.find_first_of(",\"") == std::string::npos) return text;
    std::string quoted(1, '"');
    for (const char byte : text) quoted.append(byte == '"' ? 2 : 1, byte);
    return quoted + '"';
  }

  std::string line(const Row& cells) const {
    constexpr std::size_t kGap = 2;
    std::string joined = cells[0].text + std::string(widths_[0] - cells[0].width, ' ');
    for (std::size_t column = 1; column < cells.size(); ++column) {
      joined.append(kGap + widths_[column] - cells[column].width, ' ');
      joined += cells[column].text;
    }
    joined.erase(joined.find_last_not_of(' ') + 1);
    return joined + '\n';
  }

  std::vector<std::size_t> widths_;
  std::vector<Row> rows_;
};

}  // namespace attn::lab
