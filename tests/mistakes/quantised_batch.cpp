// Error: a Batch takes unquantised paged caches
#include "attn/cache/batch.hpp"
#include "attn/cache/quantised.hpp"

auto cache = attn::make_cache<float>(attn::cache::Int8{}.over(attn::cache::Paged{}));
const attn::Batch batch{cache};
