#include <doctest/doctest.h>

#include <cstdint>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "yoco/cases.hpp"

namespace yoco_test {

using namespace yoco_cases;
using attn::Cpu;
using attn::Reference;
using attn::approx::Form;

TEST_CASE("YOCO's full pass, early exit, chunks and decoding equal the plain model") {
  check_model<double>(Reference{}, windowed(), 1e-12);
  check_model<double>(Reference{}, retentive(), 1e-12);
  check_model(Cpu{}, windowed(), 1e-5);
  for (const Form form : {Form::Parallel, Form::Chunked, Form::Recurrent})
    check_model(Cpu{}, retentive(form), 1e-5);
}

TEST_CASE("YOCO's feed-forward takes a long batch in parts") {
  const auto model = model_of(Cpu{}, windowed(), 1);
  const auto x = noise({103, 5, kWidth}, 1);
  const auto all = model(x);
  CHECK(max_gap(all.view().slice(0, 102, 1), model(x.view().slice(0, 102, 1))) < 1e-5);
}

TEST_CASE("YOCO caches one full layer, and a window or a state for each layer of the self-decoder") {
  const auto x = noise({2, 9, kWidth}, 1);
  const auto payload = [&](const auto& model) {
    auto cache = model.cache(attn::cache::Dense{});
    model.prefill(x, cache);
    return cache.bytes().payload;
  };
  constexpr std::int64_t kShared = std::int64_t{2} * 9 * 2 * (16 + 16) * 4;
  attn::heads::CacheSize size{.layers = 2, .batch = 2, .tokens = 9, .element_bytes = 4};
  CHECK(payload(model_of(Cpu{}, retentive())) == kShared + 2 * 2 * 2 * 8 * 10 * 4);
  CHECK(attn::heads::yoco_cache_bytes(self_heads(), cross_heads(), size) == kShared + 2 * 2 * 2 * 8 * 10 * 4);
  size.window = kWindow;
  CHECK(payload(model_of(Cpu{}, windowed())) == kShared + 2 * 2 * kWindow * 2 * (8 + 10) * 4);
  CHECK(attn::heads::yoco_cache_bytes(self_heads(), cross_heads(), size) ==
        kShared + 2 * 2 * kWindow * 2 * (8 + 10) * 4);
}

TEST_CASE("a YOCO call that fails after the self-decoder leaves the cache as it was") {
  const auto x = noise({1, 9, kWidth}, 1);
  const auto check = [&](const auto& model) {
    // Each KV head has one page, of 8 tokens.
    const attn::PagePool<float> pool(Cpu{}, {.pages = 2, .page_size = 8, .dim = 16});
    auto cache = model.cache(pool);
    model.prefill(x.view().slice(1, 0, 6), cache);
    CHECK_THROWS_AS(model(noise({1, 3, kWidth}, 2), cache), attn::PoolExhausted);
    {
      const auto undone = cache.transaction();
      model(noise({1, 1, kWidth}, 3), cache);
    }
    const auto full = model(x);
    CHECK(max_gap(model(x.view().slice(1, 6, 2), cache), full.view().slice(1, 6, 2)) < 1e-5);
  };
  check(model_of(Cpu{}, windowed()));
  check(model_of(Cpu{}, retentive()));
}

TEST_CASE("YOCO names the weight or the argument that is wrong") {
  const auto refused = [](const auto& spoil, const char* message) {
    auto weights = weights_for<float, decltype(retentive())>(Cpu{});
    spoil(weights);
    check_error_line<attn::Error>(
        [&] {
          return attn::Yoco{Cpu{}, retentive(), cross_decoder(), weights};
        },
        {message});
  };
  refused([](auto& w) { w.self_decoder[1].attention.decay = w.key; },
          "self_decoder[1]: GatedRetention: decay.weight is [32, 12]; expected [2, 12]");
  refused([](auto& w) { w.self_decoder[0].attention.decay_temperature = 0; }, "decay_temperature is 0");
  refused([](auto& w) { w.cross_decoder[0].attention.key = w.key; },
          "cross_decoder[0]: CacheReader: key, value");
  refused([](auto& w) { w.cross_decoder[1].feed_forward.up = w.key; },
          "cross_decoder[1]: feed_forward.up.weight");
  refused([](auto& w) { w.cross_decoder[1].attention_norm = {}; }, "attention_norm is []; expected [12]");
  refused([](auto& w) { w.cross_decoder.clear(); }, "expected 1 or more in each");

  const auto model = model_of(Cpu{}, windowed());
  const auto x = noise({1, 3, kWidth}, 1);
  auto cache = model.cache();
  auto narrow = model_of(Cpu{}, windowed(2)).cache();
  auto shallow = model_of(Cpu{}, windowed(), 1).cache();
  check_error_line<attn::Error>([&] { return model.prefill(x, cache, 4); },
                                {"outputs is 4; expected 0 to 3"});
  check_error_line<attn::Error>([&] { return model(noise({3, kWidth}, 1), cache); }, {"x is [3, 12]"});
  check_error_line<attn::Error>([&] { return model(x, narrow); }, {"a window of 2; expected 4"});
  check_error_line<attn::Error>([&] { return model(x, shallow); }, {"of 1 blocks; expected 2"});
  check_error_line<attn::Error>([&] { return model_of(Cpu{}, windowed(0)); }, {"window is 0"});
}

TEST_CASE("readers see what the owner saw, in every kind of cache") {
  namespace select = attn::select;
  const auto owner = owner_on(Cpu{});
  check_sharing(owner, owner.cache());
  check_sharing(owner, owner.cache(attn::cache::Paged{.page_size = 4}));
  check_sharing(owner, owner.cache(attn::cache::Ring{.window = 5, .sinks = 1}));
  const select::Schedule always{.when = select::When::Always};
  check_sharing(owner, owner.cache(attn::cache::Dense{}, select::H2O{}, select::Count{6}, always));
  const auto exact = owner_on(Reference{});
  check_sharing(exact, exact.cache(attn::cache::Dense{}, select::StreamingLlm{}, select::Count{6}, always));
  check_sharing(exact, exact.cache(attn::cache::Int4{.group = 4, .recent = 2}));
}

TEST_CASE("readers of a batch see each member's own tokens") {
  const auto owner = owner_on(Cpu{});
  const attn::PagePool<float> pool(Cpu{}, {.pages = 8, .dim = 16});
  auto first = owner.cache(pool);
  auto second = owner.cache(pool);
  owner(noise({1, 3, kRandomLayerWidth}, 1), first);
  owner(noise({1, 7, kRandomLayerWidth}, 2), second);
  attn::Batch batch{first, second};
  const auto x = noise({2, 1, kRandomLayerWidth}, 3);
  attn::SharedStep step(owner, batch);
  const auto y = owner(x, step);
  CHECK(same_bits(twin_of(owner)(x, step), y));
  step.commit();
  CHECK(second.size() == 8);
}

TEST_CASE("a shared step keeps its order, and changes nothing unless it is committed") {
  const auto owner = owner_on(Cpu{});
  const auto reader = twin_of(owner);
  const auto x = noise({1, 3, kRandomLayerWidth}, 1);
  auto cache = owner.cache();
  const auto refused = [](const auto& call, const char* message) {
    check_error_line<attn::Error>(call, {message});
  };
  {
    attn::SharedStep step(owner, cache);
    refused([&] { return reader(x, step); }, "a reader's call came before the owner's call");
    refused([&] { step.commit(); }, "commit came before the owner's call");
    owner(x.view().slice(1, 0, 2), step);
    refused([&] { return owner(x, step); }, "the owner's call came after the owner's call");
    refused([&] { return reader(x, step); }, "x has 3 tokens; expected at most the 2");
  }
  CHECK(cache.seen() == 0);

  attn::SharedStep step(owner, cache);
  owner(x, step);
  const attn::CacheReader other_rotation{
      Cpu{}, cross_heads(), attn::spec().position(self_rope()).mask(attn::mask::Causal{}), reader.weights()};
  refused([&] { return other_rotation(x, step); }, "expected the position encoder that filled the cache");
  const attn::CacheReader other_heads{Cpu{}, cross_heads().with_kv_heads(1), owner.spec(), reader.weights()};
  refused([&] { return other_heads(x, step); }, "is [1, 2, 16, 16]; expected [1, 1, 16, 16]");
  step.commit();
  refused([&] { return reader(x, step); }, "came after commit");
}

TEST_CASE("a cache of rotated values is not shared") {
  const auto spec = attn::spec().position(self_rope());
  const auto open = [&](bool rotated_values) {
    const auto owner = random_layer(Reference{}, small_shared_kv(rotated_values), spec);
    auto cache = owner.cache();
    const attn::SharedStep step(owner, cache);
  };
  CHECK_NOTHROW(open(false));
  check_error_line<attn::ArgumentError>([&] { open(true); }, {"the owner has rotated_values"});
}

TEST_CASE("a committed step holds no pages") {
  const auto owner = owner_on(Cpu{});
  const attn::PagePool<float> pool(Cpu{}, {.pages = 8, .dim = 16});
  const auto x = noise({1, 3, kRandomLayerWidth}, 1);
  auto cache = owner.cache(pool);
  owner(x, cache);
  attn::SharedStep step(owner, cache);
  owner(x, step);
  step.commit();
  cache = owner.cache(pool);
  CHECK(pool.used_pages() == 0);
}

TEST_CASE("layers that share a cache count once in its size") {
  const attn::heads::Gqa heads{{.heads = 64, .kv_heads = 8, .dim = 128}};
  CHECK(attn::heads::cache_bytes(heads, {.layers = 80, .batch = 8, .tokens = 1000, .layers_per_cache = 2}) ==
        2'621'440'000 / 2);
  CHECK(attn::heads::cache_bytes(heads, {.layers = 80, .batch = 8, .tokens = 1000, .layers_per_cache = 3}) ==
        2'621'440'000 / 80 * 27);
  check_error_line<attn::ArgumentError>(
      [&] { return attn::heads::cache_bytes(heads, {.layers_per_cache = 0}); }, {"layers_per_cache is 0"});
}

}  // namespace yoco_test
