#pragma once

#include "attn/cache/batch.hpp"
#include "attn/cache/dense.hpp"
#include "attn/cache/paged.hpp"
#include "attn/cache/pages.hpp"
#include "attn/cache/prefix_index.hpp"
#include "attn/cache/quantised.hpp"
#include "attn/cache/ring.hpp"
