#pragma once

#include <algorithm>
#include <cctype>
#include <string>

#include "attn/lab/method_names.hpp"
#include "flags.hpp"

// The flags of the eviction methods, for every command that runs them.

/// Accepts a built-in method's name in any case, and lowers it.
inline CLI::Validator method_name() {
  return {[](std::string& name) {
            std::transform(name.begin(), name.end(), name.begin(),
                           [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
            return attn::lab::method_name_fault(name);
          },
          ""};
}

inline std::string check_odd(const std::string& text) {
  return !text.empty() && (text.back() - '0') % 2 == 1 ? "" : "got " + text + "; expected an odd number";
}

inline void add_method_flags(CLI::App& command, attn::lab::MethodOptions& options) {
  command.add_option("--window", options.window, "snapkv, pyramid, adakv: the observation window")
      ->transform(at_least(1));
  command.add_option("--pool", options.pool, "The same three: neighbours averaged, an odd number")
      ->transform(at_least(1))
      ->check(check_odd);
  command.add_option("--sinks", options.sinks, "streaming, expected: first tokens that stay")
      ->transform(at_least(0));
  command.add_option("--whole-layers", options.whole_layers, "l2, quest: first layers that stay whole")
      ->transform(at_least(0));
  command.add_option("--page", options.page, "quest: tokens in a page")->transform(at_least(1));
  command.add_option("--recovery", options.recovery, "fastgen: the share of attention to retain")
      ->check(check_share);
}
