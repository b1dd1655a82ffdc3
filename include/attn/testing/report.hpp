#pragma once

#include <algorithm>
#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace attn::testing {

/// In the order in which they are reported: an earlier failure often explains the later ones.
enum class Check : std::uint8_t {
  Classify,   ///< `classify` never contradicts the mask
  Positions,  ///< the mask and the modifiers read positions, not indices
  Reference,  ///< the backend's `out`, `lse` and `key_mass` are the reference's
  Decode      ///< decoding from a cache equals prefill
};

inline const char* name_of(Check check) {
  constexpr const char* kNames[] = {"classify", "positions", "reference", "decode"};
  return kNames[static_cast<int>(check)];
}

struct Failure {
  Check check;
  std::string where;  ///< the call, the site or tile, and what was seen there
  std::string cause;  ///< the likely one
};

/// What `check` found: the first failure of each check. True if there is none.
class [[nodiscard]] Report {
 public:
  explicit Report(std::vector<Failure> failures) : failures_(std::move(failures)) {}

  explicit operator bool() const { return failures_.empty(); }

  const std::vector<Failure>& failures() const { return failures_; }

  bool failed(Check check) const {
    return std::any_of(failures_.begin(), failures_.end(),
                       [check](const Failure& failure) { return failure.check == check; });
  }

  std::string text() const {
    std::string all = failures_.empty() ? "every check passed\n" : "";
    for (const Failure& failure : failures_) {
      all += std::string(name_of(failure.check)) + " failed: " + failure.where + "\n";
      all += "  likely cause: " + failure.cause + "\n";
    }
    return all;
  }

  friend std::ostream& operator<<(std::ostream& stream, const Report& report) {
    return stream << report.text();
  }

 private:
  std::vector<Failure> failures_;
};

}  // namespace attn::testing
