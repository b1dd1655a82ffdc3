#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "attn/lab/files.hpp"

namespace attn::lab::detail {

/// A regular file, open for reading from any thread. It stays the same file if another takes its name, and
/// if it shrinks, reading fails where a mapping would crash.
class RegularFile {
 public:
  explicit RegularFile(const std::filesystem::path& path) : RegularFile(path, open(path)) {}

  /// Empty if there is no such file.
  static std::optional<RegularFile> open_if_present(const std::filesystem::path& path) {
    Descriptor file = open(path);
    if (file.get() < 0 && errno == ENOENT) return std::nullopt;
    return RegularFile(path, std::move(file));
  }

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return file_.get(); }

  /// As it was when opened.
  std::size_t size() const { return size_; }

  /// Whether it was deleted or replaced since.
  bool is_unlinked() const {
    struct stat status {};
    return ::fstat(file_.get(), &status) == 0 && status.st_nlink == 0;
  }

  void read(std::size_t offset, std::size_t count, void* into) const {
    for (std::size_t done = 0; done < count;) {
      const ssize_t got = ::pread(file_.get(), static_cast<char*>(into) + done, count - done,
                                  static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_file(path_, "cannot be read: ", last_system_error());
      if (got == 0) {
        fail_file(path_, "was truncated while in use: expected at least ", offset + count,
                  " bytes, found at most ", offset + done);
      }
      done += static_cast<std::size_t>(got);
    }
  }

  std::string first_bytes(std::size_t count) const {
    std::string bytes(count, '\0');
    read(0, count, bytes.data());
    return bytes;
  }

 private:
  static Descriptor open(const std::filesystem::path& path) {
    // Without O_NONBLOCK, opening a named pipe waits for a writer.
    return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  }

  RegularFile(const std::filesystem::path& path, Descriptor file) : file_(std::move(file)) {
    struct stat status {};
    if (file_.get() < 0 || ::fstat(file_.get(), &status) != 0) {
      fail_file(path, "cannot be opened: ", last_system_error());
    }
    if (!S_ISREG(status.st_mode)) fail_file(path, "is not a regular file");
    path_ = path;
    size_ = static_cast<std::size_t>(status.st_size);
  }

  Descriptor file_;
  std::filesystem::path path_;
  std::size_t size_ = 0;
};

}  // namespace attn::lab::detail
