#pragma once

#include "attn/heads/cache_bytes.hpp"
#include "attn/heads/grouped.hpp"
#include "attn/heads/mla.hpp"
#include "attn/heads/shared_kv.hpp"
