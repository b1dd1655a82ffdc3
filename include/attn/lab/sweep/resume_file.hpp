#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/mapped_file.hpp"
#include "attn/lab/sweep/json_lines.hpp"

namespace attn::lab::detail {

/// What one method at one budget did with one sample.
struct Trial {
  std::map<std::string, double> numbers = {};
  std::vector<std::int32_t> ids = {};  ///< the tokens that it generated
};

/// Trials by name.
using Trials = std::map<std::string, Trial>;

/// A sweep's finished trials on disk; docs/comparing.md defines the format. Lines are only appended, so a
/// kill can spoil the last one alone, which then lacks its newline.
class ResumeFile {
 public:
  static constexpr std::string_view kFormat = "attn sweep";
  static constexpr int kVersion = 1;

  /// Starts the file, or adds what it holds to `trials`. One that it refuses stays as it was.
  ResumeFile(std::filesystem::path path, const Json& settings, Trials& trials)
      : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (file_.get() < 0) fail_to_write();
    // Some network file systems have no locks; a sweep can do without.
    if (::flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      fail_file(path_, "is in use by another sweep; expected a resume file for each");
    }
    const std::string text(MappedFile(path_).bytes());
    const std::string opening = join(R"({"format":")", kFormat, "\"");
    if (!text.starts_with(opening) && !opening.starts_with(text)) {
      fail_file(path_, "is not a sweep's resume file; expected one, or a name that is free");
    }
    const std::size_t whole = text.rfind('\n') + 1;
    for_each_json_line(std::string_view(text).substr(0, whole), path_, [&](const JsonLine& line) {
      line.number == 1 ? check_header(line.value, settings) : read(line, trials);
    });
    if (::ftruncate(file_.get(), static_cast<off_t>(whole)) != 0) fail_to_write();
    if (whole == 0) write(json_line({{"format", kFormat}, {"version", kVersion}, {"settings", settings}}));
  }

  void add(const std::string& name, const Trial& trial) const {
    Json numbers = Json::object();
    for (const auto& [key, number] : trial.numbers) {
      numbers[key] = std::isfinite(number) ? Json(number) : Json(std::isnan(number) ? "nan" : join(number));
    }
    write(json_line({{"trial", name}, {"numbers", numbers}, {"ids", trial.ids}}));
  }

 private:
  void check_header(const nlohmann::json& header, const Json& settings) const {
    const nlohmann::json version = header.value("version", nlohmann::json());
    if (version != kVersion) {
      fail_file(path_, "has version ", printable(version.dump()), " of the resume format; expected ",
                kVersion);
    }
    const nlohmann::json stored = header.value("settings", nlohmann::json());
    if (!stored.is_object()) fail_file(path_, "is damaged: its first line has no \"settings\"");
    for (const auto& setting : settings.items()) {
      check_setting(setting.key(), stored.value(setting.key(), nlohmann::json()),
                    nlohmann::json::parse(json_line(setting.value())));
    }
  }

  void check_setting(const std::string& name, const nlohmann::json& stored,
                     const nlohmann::json& wanted) const {
    if (stored == wanted) return;
    std::string there = stored.dump();
    std::string here = wanted.dump();
    if (stored.is_array() && wanted.is_array()) {  // a list of methods is too long for a message
      const auto [old_item, new_item] =
          std::mismatch(stored.begin(), stored.end(), wanted.begin(), wanted.end());
      there = old_item == stored.end() ? "nothing more" : old_item->dump();
      here = new_item == wanted.end() ? "nothing more" : new_item->dump();
    }
    fail_file(path_, "belongs to another sweep: under \"", name, "\" it has ", printable(there, 200),
              " where this one has ", printable(here, 200), "; repeat that sweep, or name another file");
  }

  static double read_number(const nlohmann::json& number) {
    using Limits = std::numeric_limits<double>;
    if (number == "nan") return Limits::quiet_NaN();
    if (number == "inf") return Limits::infinity();
    return number == "-inf" ? -Limits::infinity() : number.get<double>();
  }

  static void read(const JsonLine& line, Trials& trials) {
    try {
      Trial trial{.ids = line.value.at("ids").get<std::vector<std::int32_t>>()};
      for (const auto& number : line.value.at("numbers").items()) {
        trial.numbers[number.key()] = read_number(number.value());
      }
      trials[line.value.at("trial").get<std::string>()] = std::move(trial);
    } catch (const nlohmann::json::exception&) {
      fail_file(line.origin,
                R"(is damaged; expected "trial", "numbers" and "ids". Delete the line to redo it)");
    }
  }

  /// A line that finds no room is taken back.
  void write(std::string_view bytes) const {
    const off_t start = ::lseek(file_.get(), 0, SEEK_END);
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) {
        const int cause = errno;
        if (::ftruncate(file_.get(), start) != 0) errno = cause;
        fail_to_write();
      }
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  [[noreturn]] void fail_to_write() const { fail_file(path_, "cannot be written: ", last_system_error()); }

  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace attn::lab::detail
