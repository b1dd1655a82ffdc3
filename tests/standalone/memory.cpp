// What the library allocates, counted at operator new.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "attn/attn.hpp"
#include "support/counted_new.hpp"
#include "support/tensors.hpp"

namespace {

template <class Work>
std::int64_t bytes_allocated_by(const Work& work) {
  const std::int64_t before = allocated_bytes;
  work();
  return allocated_bytes - before;
}

auto windowed_rope() {
  return attn::spec().position(attn::position::Rope{{.dim = 128}}).mask(attn::mask::Window{64});
}

}  // namespace

TEST_CASE_TEMPLATE("at 65,536 tokens, working memory beyond results and a rotated K is under 32 MiB", T,
                   float, attn::bf16) {
  const attn::Cpu cpu{.threads = 16};
  const auto spec = windowed_rope();  // the mask saves time, and changes no allocation
  const attn::Tensor<T> k({1, 2, 65536, 128});
  for (const std::int64_t queries : {1, 100, 65536}) {
    const attn::Tensor<T> q({1, 2, queries, 128});
    attn::Tensor<T> out(q.shape());
    attn::Tensor<float> lse({1, 2, queries});
    attn::Tensor<float> mass({1, 2, 65536});
    const auto allowed = static_cast<std::int64_t>((32U << 20U) + (queries == 1 ? 0 : k.bytes()));
    CHECK(bytes_allocated_by([&] { attn::attend_into(cpu, spec, q, k, k, {out, lse}); }) <= allowed);
    CHECK(bytes_allocated_by([&] { attn::key_mass_into(cpu, spec, q, k, lse, mass); }) <= allowed);
  }
}

TEST_CASE("with the caller's outputs, workspace and pool, a call allocates nothing") {
  const attn::Cpu cpu{.threads = 3, .parallel_for = [](int count, const std::function<void(int)>& job) {
                        for (int i = 0; i < count; ++i) job(i);
                      }};
  const auto spec = windowed_rope();
  const auto k = noise({1, 2, 3000, 128}, 1);
  for (const std::int64_t queries : {1, 400}) {
    const auto q = noise({1, 4, queries, 128}, 2);
    attn::Tensor<float> out(q.shape());
    attn::Tensor<float> lse({1, 4, queries});
    attn::Tensor<float> mass({1, 2, 3000});
    // Misaligned and full of NaN bits, as lent memory may be.
    const std::int64_t bytes = attn::workspace_bytes(cpu, spec, q, k, k);
    attn::Tensor<std::byte> memory({bytes + 1});
    for (std::byte& byte : memory) byte = std::byte{0xFF};
    const attn::Options<> options{.workspace = memory.view().slice(0, 1, bytes)};
    CHECK(bytes_allocated_by([&] {
            attn::attend_into(cpu, spec, q, k, k, {out, lse}, options);
            attn::key_mass_into(cpu, spec, q, k, lse, mass, options);
          }) == 0);
    CHECK(bytes_allocated_by([&] { CHECK(same_bits(out, attn::attend(cpu, spec, q, k, k).out)); }) > 0);
    CHECK(same_bits(mass, attn::key_mass(cpu, spec, q, k, lse)));
  }
}

TEST_CASE("nor does backward, whose workspace for T5 at 16,384 tokens is under 64 MiB") {
  const attn::Cpu cpu{.threads = 1};
  const auto spec =
      attn::spec().position(attn::position::T5Bias(noise({32, 8}, 1))).mask(attn::mask::Causal{});
  const auto x = noise({1, 8, 100, 16}, 2);
  const auto lse = filled({1, 8, 100}, 9);
  const auto expected = attn::backward(cpu, spec, x, x, x, {x, lse}, x);
  attn::Gradients<float> grads{x, x, x, {}, noise({32, 8}, 3), {}};
  attn::Tensor<std::byte> memory({attn::backward_workspace_bytes(cpu, spec, x, x, x)});
  for (std::byte& byte : memory) byte = std::byte{0xFF};
  CHECK(bytes_allocated_by([&] {
          attn::backward_into(cpu, spec, x, x, x, {x, lse}, x,
                              {grads.q, grads.k, grads.v, {}, grads.t5_table}, {.workspace = memory});
        }) == 0);
  CHECK((same_bits(grads.q, expected.q) && same_bits(grads.k, expected.k) &&
         same_bits(grads.t5_table, expected.t5_table)));

  const attn::View<const float> q(x.data(), {1, 8, 16384, 128}, {0, 0, 0, 0});
  const auto k = q.slice(1, 0, 2);
  CHECK(attn::backward_workspace_bytes(attn::Cpu{.threads = 16}, spec, q, k, k) <= 64 << 20);
}

TEST_CASE("nor does a call with packed queries on an engine's pages, or measuring it") {
  const attn::Cpu cpu{.threads = 1};
  const auto spec = windowed_rope();
  const auto pool = noise({4, 2, 16, 128}, 1);
  const auto table = tensor<std::int32_t>({3, 2}, {3, 0, -1, -1, 1, 2});
  const auto lengths = tensor<std::int32_t>({3}, {17, 0, 32});
  const auto starts = tensor<std::int32_t>({4}, {0, 1, 1, 31});
  const auto rows = noise({31, 4, 128}, 2);
  const attn::Pages pages(cpu, pool, pool, {.table = table, .lengths = lengths});
  const attn::PackedQueries q{rows, starts};
  attn::Tensor<float> out(rows.shape());
  attn::Tensor<float> lse({31, 4});
  attn::Tensor<float> mass({3, 2, 32});
  std::int64_t bytes = 0;
  CHECK(bytes_allocated_by([&] { bytes = attn::workspace_bytes(cpu, spec, q, pages); }) == 0);
  attn::Tensor<std::byte> memory({bytes});
  CHECK(bytes_allocated_by([&] {
          attn::attend_into(cpu, spec, q, pages.over(pool, pool), {out, lse}, {.workspace = memory});
          attn::key_mass_into(cpu, spec, q, pages, lse, mass, {.workspace = memory});
        }) == 0);
  CHECK(same_bits(out, attn::attend(cpu, spec, q, pages).out));
}

TEST_CASE_TEMPLATE("keeping 20% leaves at most 22% of the memory, with ragged heads too", Storage,
                   attn::cache::Dense, attn::cache::Paged) {
  namespace select = attn::select;
  const attn::Cpu cpu{.threads = 1};
  const auto rows = noise({1, 8, 4096, 64}, 1);
  const auto by_head = [](const auto& token) { return token.value(0) + static_cast<float>(token.kv_head()); };
  for (const bool is_ragged : {false, true}) {
    const std::int64_t before = held_bytes;
    auto cache = attn::make_cache<float>(Storage{});
    cache.append(cpu, attn::spec(), rows, rows);
    const std::int64_t full = held_bytes - before;
    const select::AnyBudget fifth = select::Share{0.2};
    select::evict(cpu, attn::spec(), cache, by_head, is_ragged ? select::AdaKv{fifth} : fifth);
    const std::int64_t kept = held_bytes - before;
    CHECK(cache.is_ragged() == is_ragged);
    CHECK(100 * kept <= 22 * full);
    // bytes() leaves out only the objects that own the memory.
    CHECK(kept >= cache.bytes().total());
    CHECK(kept <= cache.bytes().total() + 4096);
  }
}
