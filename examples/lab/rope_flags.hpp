#pragma once

#include "flags.hpp"

inline void add_rope_command(CLI::App& /*app*/, CommonFlags& /*common*/) {}
