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

}  // namespace detail

/// Replaces a file whole or not at all: writes beside it, then renames.
inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  // A device or a pipe must be written to, not replaced; a link must keep pointing at its file.
  const bool in_place = std::filesystem::is_other(status);
  const std::filesystem::path target = is_regular_file(status) ? std::filesystem::canonical(path) : path;
  const std::string draft = in_place ? path.string() : detail::join(target.string(), ".", ::getpid(), ".tmp");
  const detail::File file(std::fopen(draft.c_str(), "wb"));
  const bool written = file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
                       std::fflush(file.get()) == 0;
  if (written &&
      (in_place || (::fsync(fileno(file.get())) == 0 && std::rename(draft.c_str(), target.c_str()) == 0))) {
    return;
  }
  const std::string cause = detail::last_system_error();
  if (!in_place) std::filesystem::remove(draft, ignored);
  detail::fail_file(path, "cannot be written: ", cause);
}

}  // namespace attn::lab
