#pragma once

// Policies, operations, caches and layers, with the two CPU backends.

#include "attn/cpu/cpu.hpp"
#include "attn/library.hpp"
#include "attn/reference/reference.hpp"
