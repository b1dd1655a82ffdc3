#pragma once

#include <unistd.h>

#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/table.hpp"
#include "commands.hpp"
#include "console.hpp"

// The files that --csv and --svg name.

/// Fails before the long work, not after it, if a result has nowhere to go.
inline void check_output_path(const char* flag, const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const bool can_be_made = is_directory(folder) && ::access(folder.c_str(), W_OK | X_OK) == 0;
  if (path.empty() || is_directory(path) || (!exists(path) && !can_be_made)) {
    attn::lab::detail::fail_file(path, "cannot be written; expected ", flag,
                                 " to name a file in a folder that exists");
  }
}

/// Checks the path of each flag that is given, and that no two would replace one file.
inline void check_outputs(const std::vector<std::pair<const char*, std::optional<std::string>>>& flags) {
  std::map<std::filesystem::path, const char*> taken;
  for (const auto& [flag, path] : flags) {
    if (!path) continue;
    check_output_path(flag, *path);
    if (attn::lab::detail::is_written_in_place(*path)) continue;
    const auto [first, is_new] = taken.emplace(weakly_canonical(std::filesystem::absolute(*path)), flag);
    if (!is_new) {
      throw UsageError(
          attn::detail::join(first->second, " and ", flag, " both name ", *path, "; expected a file each"));
    }
  }
}

inline void check_outputs(const OutputFlags& flags) {
  check_outputs({{"--csv", flags.csv}, {"--svg", flags.svg}});
}

/// A command's files. None is replaced until all have been written.
class OutputFiles {
 public:
  void add(const OutputFlags& flags, std::string csv, std::string svg) {
    if (flags.csv) files_.emplace_back(*flags.csv, std::move(csv));
    if (flags.svg) files_.emplace_back(*flags.svg, std::move(svg));
  }

  void write() const {
    std::list<attn::lab::detail::Draft> drafts;
    for (const auto& [path, bytes] : files_) drafts.emplace_back(path, bytes);
    for (auto& draft : drafts) draft.commit();
    for (const auto& file : files_) note("wrote ", file.first);
  }

 private:
  std::vector<std::pair<std::string, std::string>> files_;
};

inline void write_outputs(const OutputFlags& flags, std::string csv, std::string svg) {
  OutputFiles files;
  files.add(flags, std::move(csv), std::move(svg));
  files.write();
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
