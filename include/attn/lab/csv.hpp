#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attn/lab/table.hpp"

namespace attn::lab::detail {

/// A list of objects as CSV, with a column for each key that any of them has. Lists and objects within a row
/// are left out, and what is absent, null or not finite leaves its cell empty.
inline std::string rows_as_csv(const nlohmann::ordered_json& rows) {
  std::vector<std::string> header;
  for (const auto& row : rows) {
    for (const auto& field : row.items()) {
      const bool is_new = std::find(header.begin(), header.end(), field.key()) == header.end();
      if (is_new && field.value().is_primitive()) header.push_back(field.key());
    }
  }
  if (header.empty()) return {};
  Table table(header);
  for (const auto& row : rows) {
    std::vector<std::string> cells;
    for (const std::string& key : header) {
      const auto value = row.value(key, nlohmann::ordered_json());
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      cells.push_back(!value.is_string() && text == "null" ? "" : text);
    }
    table.add(cells);
  }
  return table.csv();
}

}  // namespace attn::lab::detail
