#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "attn/lab/contest.hpp"
#include "attn/lab/method_names.hpp"
#include "attn/lab/sampling.hpp"
#include "commands.hpp"

struct GenerateFlags {
  std::optional<std::string> prompt;
  std::int64_t max_tokens = 64;
  bool forever = false;
  bool ignore_eos = false;
  Bos bos = Bos::Auto;
  attn::lab::Sampling sampling;
  std::optional<std::string> evict;
  attn::lab::StreamOptions stream;
  attn::lab::MethodOptions method = {.whole_layers = 0};  ///< whole layers would grow without bound
};

void run_generate(const CommonFlags& common, const GenerateFlags& flags);
