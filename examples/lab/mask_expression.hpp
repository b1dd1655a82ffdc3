#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/mask/all.hpp"

// Masks from text, such as "causal & (window(256) | global(0, 1))".

/// A mask that is chosen at run time.
struct ChosenMask {
  std::function<bool(attn::Site)> ask;
  std::function<attn::Coverage(const attn::TileBounds&)> classify;

  template <attn::Mask M>
  static ChosenMask from(M mask) {
    const auto shared = std::make_shared<const M>(std::move(mask));
    return {[shared](attn::Site site) { return (*shared)(site); },
            [shared](const attn::TileBounds& tile) { return attn::detail::classify(*shared, tile); }};
  }

  bool operator()(attn::Site site) const { return ask(site); }
};

/// One name with its arguments.
class MaskTerm {
 public:
  MaskTerm(std::string name, std::vector<std::string> words, const attn::Problem& problem)
      : name_(std::move(name)), words_(std::move(words)), problem_(problem) {}

  ChosenMask mask() const {
    namespace mask = attn::mask;
    if (is("causal", 0, 0)) return checked(mask::Causal{});
    if (is("causal-top-left", 0, 0)) return checked(mask::CausalTopLeft{});
    if (is("window", 1, 1)) return checked(mask::Window{number(0)});
    if (is("two-sided-window", 1, 1)) return checked(mask::TwoSidedWindow{number(0)});
    if (is("strided", 1, 1)) return checked(mask::Strided{number(0)});
    if (is("fixed-columns", 1, 1)) return checked(mask::FixedColumns{number(0)});
    if (is("dilated", 2, 2)) return checked(mask::Dilated{{.width = number(0), .stride = number(1)}});
    if (is("global", 1)) return checked(mask::Global{numbers(0)});
    if (is("longformer", 1)) return checked(mask::Longformer{{.width = number(0), .global = numbers(1)}});
    if (is("big-bird", 0, 3)) return checked(big_bird());
    if (is("prefix", 1, 1)) return checked(mask::Prefix{number(0)});
    if (is("documents", 1)) return checked(mask::Documents::from_lengths(numbers(0)));
    if (is("padding", 1, 1)) return checked(right_padding());
    if (is("left-padding", 1, 1)) return checked(mask::Padding::left(numbers(0), problem_.keys));
    if (is("block-sparse", 2)) return checked(mask::BlockSparse{table(1), number(0)});
    if (is("explicit", 1)) return checked(mask::Explicit{table(0)});
    attn::detail::fail<attn::ArgumentError>("no mask is called '", name_, "'");
  }

 private:
  bool is(std::string_view name, std::size_t least, std::size_t most = SIZE_MAX) const {
    if (name != name_) return false;
    if (words_.size() < least || words_.size() > most) {
      const std::string upper = most == SIZE_MAX ? " or more" : attn::detail::join(" to ", most);
      attn::detail::fail<attn::ArgumentError>(name, " has ", words_.size(), " arguments; expected ", least,
                                              least == most ? "" : upper);
    }
    return true;
  }

  template <class M>
  ChosenMask checked(M mask) const {
    attn::detail::bind_mask(mask, attn::detail::lender(attn::detail::Serial{}), problem_);
    return ChosenMask::from(std::move(mask));
  }

  std::int64_t number(std::size_t index) const {
    const std::string& word = words_[index];
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc{} || end != word.data() + word.size()) {
      attn::detail::fail<attn::ArgumentError>(name_, " has the argument '", word, "'; expected an integer");
    }
    return value;
  }

  std::vector<std::int64_t> numbers(std::size_t first) const {
    std::vector<std::int64_t> values;
    for (std::size_t index = first; index < words_.size(); ++index) values.push_back(number(index));
    return values;
  }

  /// Each argument from `first` on is a row, such as 0110.
  attn::Tensor<bool> table(std::size_t first) const {
    const std::size_t columns = words_[first].size();
    attn::Tensor<bool> entries(
        {static_cast<std::int64_t>(words_.size() - first), static_cast<std::int64_t>(columns)});
    bool* entry = entries.data();
    for (std::size_t index = first; index < words_.size(); ++index) {
      const std::string& row = words_[index];
      if (row.size() != columns || row.find_first_not_of("01") != std::string::npos) {
        attn::detail::fail<attn::ArgumentError>(name_, " has the row '", row, "'; expected ", columns,
                                                " digits, each 0 or 1");
      }
      for (const char digit : row) *entry++ = digit == '1';
    }
    return entries;
  }

  attn::mask::Padding right_padding() const {
    attn::detail::mask_parameter("mask::Padding", "length", number(0), 0, problem_.keys);
    return attn::mask::Padding::right(numbers(0));
  }

  attn::mask::BigBird big_bird() const {
    attn::mask::BigBirdOptions options{.length = problem_.keys, .heads = problem_.heads};
    if (!words_.empty()) options.block = number(0);
    if (words_.size() > 1) options.random_blocks = number(1);
    if (words_.size() > 2) options.seed = static_cast<std::uint64_t>(number(2));
    return attn::mask::BigBird{options};
  }

  std::string name_;
  std::vector<std::string> words_;
  attn::Problem problem_;
};

/// Joins terms with `!`, `&` and `|`, which bind in that order, as in C++.
class MaskParser {
 public:
  MaskParser(std::string_view text, const attn::Problem& problem) : rest_(text), problem_(problem) {}

  ChosenMask parse() {
    ChosenMask whole = either();
    if (!rest().empty()) expected("&, | or the end");
    return whole;
  }

 private:
  ChosenMask either() {
    ChosenMask left = both();
    while (take('|')) left = ChosenMask::from(attn::mask::any_of(std::move(left), both()));
    return left;
  }

  ChosenMask both() {
    ChosenMask left = operand();
    while (take('&')) left = ChosenMask::from(attn::mask::all_of(std::move(left), operand()));
    return left;
  }

  ChosenMask operand() {
    constexpr int kMostOperands = 256;  // each can cost a level of the stack
    if (++operands_ > kMostOperands) expected(attn::detail::join("at most ", kMostOperands, " operands"));
    if (take('!')) return ChosenMask::from(attn::mask::negate(operand()));
    if (!take('(')) return term().mask();
    ChosenMask inner = either();
    if (!take(')')) expected("&, | or )");
    return inner;
  }

  MaskTerm term() {
    std::string name = word("a mask's name");
    std::vector<std::string> arguments;
    if (take('(') && !take(')')) {
      do {
        arguments.push_back(word("an argument"));
      } while (take(','));
      if (!take(')')) expected("a comma or )");
    }
    return {std::move(name), std::move(arguments), problem_};
  }

  std::string word(const std::string& meaning) {
    const std::string_view text = rest().substr(0, rest().find_first_of("&|!(), \t\r\n"));
    if (text.empty()) expected(meaning);
    rest_.remove_prefix(text.size());
    return std::string(text);
  }

  bool take(char sign) {
    const bool is_next = rest().starts_with(sign);
    if (is_next) rest_.remove_prefix(1);
    return is_next;
  }

  std::string_view rest() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_;
  }

  [[noreturn]] void expected(const std::string& what) {
    const std::string found = rest().empty() ? "the end" : attn::detail::join("'", rest().substr(0, 20), "'");
    attn::detail::fail<attn::ArgumentError>("found ", found, "; expected ", what);
  }

  std::string_view rest_;
  attn::Problem problem_;
  int operands_ = 0;
};
