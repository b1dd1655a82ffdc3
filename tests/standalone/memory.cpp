// What the library allocates, counted at operator new.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <new>

#include "attn/attn.hpp"
#include "support/tensors.hpp"

namespace {

std::atomic<std::int64_t> allocated_bytes = 0;

void* counted(std::size_t bytes, std::size_t alignment) {
  allocated_bytes += static_cast<std::int64_t>(bytes);
  void* const memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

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

// Out of line, or GCC pairs a caller's new with the free inside delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t bytes) { return counted(bytes, alignof(std::max_align_t)); }
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return counted(bytes, static_cast<std::size_t>(alignment));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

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
