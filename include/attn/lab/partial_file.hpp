#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "attn/lab/files.hpp"
#include "attn/lab/mapped_file.hpp"
#include "attn/lab/sha256.hpp"

namespace attn::lab::detail {

/// A download on its way to `target`. It grows under another name, where a later run can pick it up.
class PartialFile {
 public:
  static std::filesystem::path path_for(const std::filesystem::path& target) {
    return target.string() + ".incomplete";
  }

  explicit PartialFile(std::filesystem::path target) : target_(std::move(target)), path_(path_for(target_)) {
    std::filesystem::create_directories(path_.parent_path());
    file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (file_.get() < 0) fail_to_write();
    count(MappedFile(path_).bytes());
  }

  std::int64_t size() const { return size_; }
  std::string sha256() const { return hash_.hex(); }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno == EINTR) continue;
      if (written <= 0) fail_to_write();
      count(bytes.substr(0, static_cast<std::size_t>(written)));
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void restart() {
    if (::ftruncate(file_.get(), 0) != 0) fail_to_write();
    size_ = 0;
    hash_ = {};
  }

  void discard() const { std::filesystem::remove(path_); }

  /// Gives the file its real name, once its bytes would survive a power cut.
  void publish() const {
    if (::fsync(file_.get()) != 0) fail_to_write();
    std::filesystem::rename(path_, target_);
  }

 private:
  void count(std::string_view bytes) {
    hash_.update(bytes);
    size_ += static_cast<std::int64_t>(bytes.size());
  }

  [[noreturn]] void fail_to_write() const { fail_file(path_, "cannot be written: ", last_system_error()); }

  std::filesystem::path target_;
  std::filesystem::path path_;
  Descriptor file_;
  Sha256 hash_;
  std::int64_t size_ = 0;
};

}  // namespace attn::lab::detail
