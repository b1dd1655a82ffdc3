#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "attn/lab/files.hpp"
#include "attn/lab/hub_settings.hpp"
#include "attn/lab/mapped_file.hpp"
#include "attn/lab/model_folder.hpp"

namespace attn::lab::detail {

inline bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

/// Letters, digits, `-`, `_` and `.`, not starting with the last: safe in a path and in an address.
inline bool is_hub_word(std::string_view text) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789-_.";
  return !text.empty() && text.size() <= 128 && text[0] != '.' &&
         lower_case(text).find_first_not_of(kAllowed) == std::string::npos;
}

/// One model's part of the Hugging Face cache, laid out as huggingface_hub does it:
///
///     models--OWNER--NAME/blobs/ETAG               a file's bytes
///     models--OWNER--NAME/snapshots/COMMIT/FILE    a link to its blob
///     models--OWNER--NAME/refs/main                the commit in use
///     .locks/models--OWNER--NAME/ETAG.lock
class CachedModel {
 public:
  CachedModel(const std::filesystem::path& root, std::string name) {
    if (const std::size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
    folder_ = root / ("models--" + name);
    locks_ = root / ".locks" / folder_.filename();
  }

  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// The snapshot that `main` names, which may lack files.
  std::optional<std::filesystem::path> current() const {
    const std::filesystem::path ref = folder_ / "refs" / "main";
    if (!leads_to_file(ref)) return std::nullopt;
    const std::string commit(trimmed(MappedFile(ref).bytes()));
    if (!is_commit(commit)) return std::nullopt;
    return snapshot(commit);
  }

  void make_current(const std::string& commit) const {
    std::filesystem::create_directories(folder_ / "refs");
    write_file(folder_ / "refs" / "main", commit);
  }

  /// The caller holds the blob's lock.
  void link(const std::string& commit, const std::string& file, const std::string& etag) const {
    const std::filesystem::path entry = snapshot(commit) / file;
    if (leads_to_file(entry)) return;
    std::filesystem::create_directories(entry.parent_path());
    std::filesystem::remove(entry);  // a link whose blob is gone
    std::filesystem::create_symlink("../../blobs/" + etag, entry);
  }

  /// Takes the lock that huggingface_hub takes too, calling `waiting` while another holds it. It lasts as
  /// long as the descriptor, so a process that is killed leaves no stale lock.
  template <class Waiting>
  Descriptor wait_for_lock(const std::string& etag, const Waiting& waiting) const {
    std::filesystem::create_directories(locks_);
    const std::filesystem::path path = locks_ / (etag + ".lock");
    while (true) {
      Descriptor lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
      if (lock.get() < 0) fail_file(path, "cannot be opened: ", last_system_error());
      if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
        // The last holder may have deleted the file, and a lock on a deleted file keeps nobody out.
        struct stat held {};
        if (::fstat(lock.get(), &held) != 0 || held.st_nlink > 0) return lock;
      } else if (errno != EWOULDBLOCK && errno != EINTR) {
        fail_file(path, "cannot be locked: ", last_system_error());
      }
      waiting();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace attn::lab::detail
