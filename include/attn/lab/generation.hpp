#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "attn/lab/contest.hpp"
#include "attn/lab/logits.hpp"
#include "attn/lab/sampling.hpp"

namespace attn::lab {

/// A `max_tokens` that is never reached.
inline constexpr std::int64_t kForever = std::numeric_limits<std::int64_t>::max();

struct GenerateOptions {
  std::int64_t max_tokens = 64;
  bool stop_on_eos = true;  ///< any of the model's EOS tokens ends the text, and is not part of it
  Sampling sampling = {};
  std::function<void(std::int32_t id)> on_token = {};  ///< called as each token is chosen
  std::function<bool(std::int32_t id)> is_last = {};   ///< asked after that; true ends the text
  Progress progress = {};                              ///< of reading the prompt
};

namespace detail {

inline void check_generation(const GenerateOptions& options) {
  if (options.max_tokens < 0) {
    attn::detail::fail<ArgumentError>("generate: max_tokens is ", options.max_tokens, "; expected 0 or more");
  }
  options.sampling.check();
}

}  // namespace detail

/// Continues a reading whose latest logits are the last row of `logits`. It hands each token to `on_token`,
/// keeps none, and returns how many there were. The last one is not read.
inline std::int64_t stream(Reading& reading, Tensor<float> logits, const GenerateOptions& options = {}) {
  detail::check_generation(options);
  if (logits.rank() != 2 || logits.extent(0) < 1 || logits.extent(1) != reading.config().vocab_size) {
    attn::detail::fail<ShapeError>("generate: logits is ", logits.shape(), "; expected [1 or more, ",
                                   reading.config().vocab_size, "]");
  }
  const std::vector<std::int32_t>& stops = reading.config().eos_tokens;
  std::int64_t count = 0;
  for (std::int32_t id = 0; count < options.max_tokens;) {
    if (count > 0) logits = reading.read({&id, 1});
    id = options.sampling(detail::logit_row(logits, logits.extent(0) - 1), count);
    if (options.stop_on_eos && std::find(stops.begin(), stops.end(), id) != stops.end()) break;
    ++count;
    if (options.on_token) options.on_token(id);
    if (options.is_last && options.is_last(id)) break;
  }
  return count;
}

/// The same, returning the tokens.
inline std::vector<std::int32_t> generate(Reading& reading, Tensor<float> logits,
                                          const GenerateOptions& options = {}) {
  std::vector<std::int32_t> ids;
  GenerateOptions collecting = options;
  collecting.on_token = [&](std::int32_t id) {
    ids.push_back(id);
    if (options.on_token) options.on_token(id);
  };
  stream(reading, std::move(logits), collecting);
  return ids;
}

}  // namespace attn::lab
