#pragma once

#include "attn/select/evict.hpp"
#include "attn/select/h2o.hpp"
#include "attn/select/l2_norm.hpp"
#include "attn/select/quest.hpp"
#include "attn/select/random.hpp"
#include "attn/select/snap_kv.hpp"
#include "attn/select/streaming_llm.hpp"
