// `lab::Decoder` behind a C interface, for contenders/attn.py.

#include "attn/lab/decoder.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "exported.hpp"

namespace peers {

struct Reading {
  attn::lab::Decoder<> model;
  attn::cache::Dense storage;
  attn::lab::Decoder<>::Cache cache = model.cache(storage);
  attn::lab::Decoder<>::Cache prompt = {};
};

inline Reading& reading(std::optional<Reading> next = {}) {
  static std::optional<Reading> current;
  if (next) current = std::move(next);
  return current.value();
}

ATTN_PEERS_EXPORT const char* attn_load(const char* folder, int threads, int room) {
  return error_of([&] { reading(Reading{{attn::Cpu{.threads = threads}, folder}, {room}}); });
}

/// Keeps no tokens, or the prompt's. A cache cannot be cut short, so the first call for the prompt must come
/// right after it, and saves a copy.
ATTN_PEERS_EXPORT const char* attn_rewind(int tokens) {
  return error_of([&] {
    Reading& now = reading();
    if (tokens > 0 && now.cache.front().seen() == tokens) now.prompt = now.cache;
    now.cache = tokens > 0 ? now.prompt : now.model.cache(now.storage);
  });
}

/// Appends tokens, and writes the logits after the last.
ATTN_PEERS_EXPORT const char* attn_read(const std::int32_t* ids, int count, float* logits) {
  return error_of([&] {
    const auto last = reading().model({ids, static_cast<std::size_t>(count)}, reading().cache, 1);
    std::copy(last.begin(), last.end(), logits);
  });
}

}  // namespace peers
