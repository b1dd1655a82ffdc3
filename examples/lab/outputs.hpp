#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/table.hpp"
#include "commands.hpp"
#include "console.hpp"

// The files that --csv and --svg name.

/// Fails before the long work, not after it, if a result has nowhere to go.
inline void check_output_path(const char* flag, const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (path.empty() || is_directory(path) || (!exists(path) && ::access(folder.c_str(), W_OK | X_OK) != 0)) {
    attn::lab::detail::fail_file(path, "cannot be written; expected ", flag,
                                 " to name a file in a folder that exists");
  }
}

inline void check_outputs(const OutputFlags& flags) {
  if (flags.csv) check_output_path("--csv", *flags.csv);
  if (flags.svg) check_output_path("--svg", *flags.svg);
}

inline void write_output(const std::string& path, std::string_view bytes) {
  attn::lab::write_file(path, bytes);
  note("wrote ", path);
}

/// `rows` is one or more objects with the same keys, which become the header. A null leaves its cell empty.
inline std::string rows_as_csv(const Json& rows) {
  std::vector<std::string> header;
  for (const auto& field : rows.at(0).items()) header.push_back(field.key());
  attn::lab::Table table(header);
  for (const Json& row : rows) {
    std::vector<std::string> cells;
    for (const Json& value : row) {
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      cells.push_back(!value.is_string() && text == "null" ? "" : text);
    }
    table.add(cells);
  }
  return table.csv();
}
