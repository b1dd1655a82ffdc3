#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace attn::lab {

/// Reports long work: what is being done, and how many of its steps have ended.
using Progress = std::function<void(std::string_view task, std::int64_t done, std::int64_t total)>;

}  // namespace attn::lab
