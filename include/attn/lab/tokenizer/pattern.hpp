#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/pattern_syntax.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// A regular expression that cuts valid UTF-8 before and after each match.
class SplitPattern {
 public:
  /// What a search writes to; each call has its own, so that threads can share a pattern.
  struct Search {
    std::shared_ptr<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
    std::shared_ptr<pcre2_match_context> limits{pcre2_match_context_create(nullptr),
                                                pcre2_match_context_free};

    Search() {
      if (!match || !limits) throw std::bad_alloc();
    }
  };

  SplitPattern(std::string_view pattern, std::filesystem::path origin) : origin_(std::move(origin)) {
    // What `.` leaves out would otherwise depend on how PCRE2 was built.
    const std::string source = "(*LF)" + PatternTranslator(pattern, origin_).translate();
    int error = 0;
    std::size_t error_offset = 0;
    code_.reset(
        pcre2_compile(units(source), source.size(), PCRE2_UTF | PCRE2_UCP, &error, &error_offset, nullptr),
        pcre2_code_free);
    if (!code_)
      fail_file(origin_, "the Split pattern \"", printable(pattern), "\" is invalid: ", describe(error));
    // Where there is no JIT this fails, and the interpreter takes over.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  /// Calls `emit(piece)` for each piece in turn; none is empty. `emit` may use `search` too.
  template <class Emit>
  void split(std::string_view text, const Search& search, Emit emit) const {
    std::size_t done = 0;
    const auto cut = [&](std::size_t at) {
      if (at > done) emit(text.substr(done, at - done));
      done = at;
    };
    for (std::size_t from = 0; from < text.size() && find(text, from, search);) {
      const std::size_t* const match = pcre2_get_ovector_pointer(search.match.get());
      const std::size_t begin = match[0];
      const std::size_t end = match[1];
      cut(begin);
      cut(end);
      from = begin < end ? done : done + first_character(text.substr(done)).bytes;
    }
    cut(text.size());
  }

 private:
  static PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

  static std::string describe(int error) {
    std::array<PCRE2_UCHAR, 256> message{};
    const int length = pcre2_get_error_message(error, message.data(), message.size());
    return {message.begin(), message.begin() + std::max(length, 0)};
  }

  [[nodiscard]] bool find(std::string_view text, std::size_t from, const Search& search) const {
    // The limit grows with the text: backing out of one long run is fine, exponential backtracking is not.
    const std::uint64_t steps = 10'000'000 + 16 * std::uint64_t{text.size()};
    constexpr std::uint64_t kMaxSteps = std::numeric_limits<std::uint32_t>::max();
    pcre2_set_match_limit(search.limits.get(), static_cast<std::uint32_t>(std::min(steps, kMaxSteps)));
    // PCRE2's own check of the encoding would read the rest of the text again for every match.
    const auto run = [&](std::uint32_t options) {
      return pcre2_match(code_.get(), units(text), text.size(), from, options | PCRE2_NO_UTF_CHECK,
                         search.match.get(), search.limits.get());
    };
    int status = run(0);
    // A repeated group can outgrow the JIT's small stack; the interpreter uses the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(PCRE2_NO_JIT);
    if (status < PCRE2_ERROR_NOMATCH)
      fail_file(origin_, "the Split pattern fails on this text: ", describe(status));
    return status != PCRE2_ERROR_NOMATCH;
  }

  std::filesystem::path origin_;
  std::shared_ptr<pcre2_code> code_;
};

}  // namespace attn::lab::detail
