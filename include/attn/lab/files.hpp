#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "attn/core/error.hpp"

namespace attn::lab {

/// A file that is missing, damaged or unsupported. The message is one line and starts with the path.
class FileError : public Error {
 public:
  using Error::Error;
};

namespace detail {

using attn::detail::fail;
using attn::detail::join;

template <class... Parts>
[[noreturn]] void fail_file(const std::filesystem::path& path, const Parts&... parts) {
  fail<FileError>(path.string(), ": ", parts...);
}

inline std::string last_system_error() { return std::generic_category().message(errno); }

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Reads a whole file or pipe, of at most `max_bytes`.
inline std::string read_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_file(path, "cannot be opened: ", last_system_error());
  std::string bytes;
  std::array<char, 1U << 16U> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    if (count > max_bytes - bytes.size())
      fail_file(path, "is larger than the limit of ", max_bytes, " bytes");
    bytes.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) fail_file(path, "cannot be read: ", last_system_error());
  return bytes;
}

/// A device or a pipe must be written to, not replaced.
inline bool is_written_in_place(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

/// A file's new bytes, written beside it until `commit` renames them. A device or a pipe gets them at once.
class Draft {
 public:
  Draft(std::filesystem::path path, std::string_view bytes) : path_(std::move(path)) {
    std::error_code ignored;
    // A link must keep pointing at its file.
    target_ = std::filesystem::is_regular_file(path_, ignored) ? std::filesystem::canonical(path_) : path_;
    if (!is_written_in_place(path_)) draft_ = join(target_.string(), ".", ::getpid(), ".tmp");
    const File file(std::fopen(draft_.empty() ? path_.c_str() : draft_.c_str(), "wb"));
    if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
        std::fflush(file.get()) != 0 || (!draft_.empty() && ::fsync(fileno(file.get())) != 0)) {
      give_up();
    }
  }

  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { discard(); }

  void commit() {
    if (!draft_.empty() && std::rename(draft_.c_str(), target_.c_str()) != 0) give_up();
    draft_.clear();
  }

 private:
  void discard() const {
    if (!draft_.empty()) ::unlink(draft_.c_str());
  }

  [[noreturn]] void give_up() const {
    const std::string cause = last_system_error();
    discard();
    fail_file(path_, "cannot be written: ", cause);
  }

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::string draft_;
};

}  // namespace detail

/// Replaces a file whole or not at all: writes beside it, then renames.
inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  detail::Draft(path, bytes).commit();
}

}  // namespace attn::lab
