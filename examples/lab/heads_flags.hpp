#pragma once

#include "flags.hpp"

inline void add_heads_command(CLI::App& /*app*/, CommonFlags& /*common*/) {}
