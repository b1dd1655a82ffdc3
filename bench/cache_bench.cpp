// Long decoding from each kind of cache, against a dense one.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "variant.hpp"

namespace bench::cache_bench {

using attn::bf16;
namespace cache = attn::cache;

constexpr Size kGqa = decode(32, 8, 32768);
constexpr Size kMha = decode(32, 32, 8192);

template <class T, class Storage, class S = decltype(causal())>
std::function<Work()> from(const Storage& storage, const Size& size = kGqa, const S& spec = causal()) {
  return [=] {
    auto filled = attn::make_cache<T>(storage);
    filled.append(attn::Cpu{}, spec, noise<T>(size.k_shape(), 2), noise<T>(size.v_shape(), 3));
    filled.flush(attn::Cpu{});
    return cache_attention<T>(attn::Cpu{}, spec, size, std::move(filled));
  };
}

/// A pool hands out the pages that were freed last, so freeing all in a random order scatters the next cache.
template <class T>
std::function<Work()> from_scattered_pages(const Size& size = kGqa) {
  return [size] {
    constexpr std::int64_t kPageSize = 16;
    const std::int64_t pages = size.kv_heads * size.keys / kPageSize;
    const attn::PagePool<T> pool(attn::Cpu{}, {.pages = pages, .page_size = kPageSize, .dim = size.dim});
    const auto token = noise<T>({1, 1, 1, size.dim}, 4);
    std::vector<attn::PagedCache<T>> others(static_cast<std::size_t>(pages), attn::make_cache<T>(pool));
    for (auto& other : others) other.append(attn::Cpu{}, causal(), token, token);
    std::shuffle(others.begin(), others.end(), std::minstd_rand(5));
    while (!others.empty()) others.pop_back();
    return from<T>(pool, size)();
  };
}

BENCH_CASES(caches) {
  const std::string table = "cpu/caches";
  const std::string fp32 = table + "/dense";
  add({table, "dense", from<float>(cache::Dense{})});
  add({table, "dense_rope",
       from<float>(cache::Dense{}, kGqa, causal().position(attn::position::Rope{{.dim = 128}})), fp32});
  add({table, "paged", from<float>(cache::Paged{}), fp32});
  add({table, "scattered", from_scattered_pages<float>(), fp32});
  add({table, "ring", from<float>(cache::Ring{.window = kGqa.keys}), fp32});

  const std::string half = table + "/dense_bf16";
  add({table, "dense_bf16", from<bf16>(cache::Dense{}), fp32});
  add({table, "paged_bf16", from<bf16>(cache::Paged{}), half});
  add({table, "scattered_bf16", from_scattered_pages<bf16>(), half});
  add({table, "int8", from<bf16>(cache::Int8{}), half});
  add({table, "int8_paged", from<bf16>(cache::Int8{}.over(cache::Paged{})), half});
  add({table, "int4", from<bf16>(cache::Int4{}), half});

  add({table, "mha_bf16", from<bf16>(cache::Dense{}, kMha)});
  add({table, "mha_scattered_bf16", from_scattered_pages<bf16>(kMha), table + "/mha_bf16"});
}

}  // namespace bench::cache_bench
