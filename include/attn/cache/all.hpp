#pragma once

#include "attn/cache/dense.hpp"
#include "attn/cache/quantised.hpp"
#include "attn/cache/ring.hpp"
