// `lab::Decoder` behind a C interface, for contenders/attn.py.

#include "attn/lab/decoder.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "exported.hpp"

namespace peers {

struct Reading {
  attn::lab::Decoder<> model;
  attn::lab::Decoder<>::Cache cache = {};
  attn::lab::Decoder<>::Cache marked = {};
};

inline Reading& reading(std::optional<Reading> next = {}) {
  static std::optional<Reading> current;
  if (next) current = std::move(next);
  return current.value();
}

/// Loads a model, and marks an empty cache with room for `tokens`.
ATTN_PEERS_EXPORT const char* attn_load(const char* folder, int threads, int tokens) {
  return error_of([&] {
    Reading& now = reading(Reading{{attn::Cpu{.threads = threads}, folder}});
    now.marked = now.model.cache(attn::cache::Dense{tokens});
  });
}

ATTN_PEERS_EXPORT const char* attn_mark() {
  return error_of([] { reading().marked = reading().cache; });
}

ATTN_PEERS_EXPORT const char* attn_return_to_mark() {
  return error_of([] { reading().cache = reading().marked; });
}

/// Appends tokens, and writes the logits after the last.
ATTN_PEERS_EXPORT const char* attn_read(const std::int32_t* ids, int count, float* logits) {
  return error_of([&] {
    const auto last = reading().model({ids, static_cast<std::size_t>(count)}, reading().cache, 1);
    std::copy(last.begin(), last.end(), logits);
  });
}

}  // namespace peers
