#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/random.hpp"

/// What a cache should hold, in plain lists that share nothing.
struct CacheModel {
  struct Token {
    std::int32_t position;
    std::int32_t id;  ///< decides its key and value
  };

  struct Head {
    std::vector<Token> tokens;
    std::vector<int> pages;  ///< labels; a page gets a new one whenever it is written to
  };

  std::vector<Head> heads;
  std::int32_t seen = 0;
  bool was_evicted = false;

  /// Between -1 and 1.
  static float element(std::int32_t id, std::int64_t channel) {
    return static_cast<float>(attn::detail::hash(id, channel) % 2001) / 1000 - 1;
  }

  std::size_t size() const {
    std::size_t most = 0;
    for (const Head& head : heads) most = head.tokens.size() > most ? head.tokens.size() : most;
    return most;
  }

  /// Drops what is neither among the text's first `sinks` nor its latest `recent`.
  void slide(std::int64_t sinks, std::int64_t recent) {
    for (Head& head : heads) {
      std::erase_if(head.tokens,
                    [&](Token token) { return token.position >= sinks && token.position < seen - recent; });
    }
  }

  /// Labels anew the pages from that of a head's token `first` on.
  static void write_from(Head& head, std::size_t first, std::size_t page_size, int& next_label) {
    head.pages.resize(first / page_size);
    while (head.pages.size() * page_size < head.tokens.size()) head.pages.push_back(next_label++);
  }
};
