// An engine with its own pages attends to them in place, asks H2O which tokens to keep, and compacts them.
#include <algorithm>
#include <attn/attn.hpp>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

namespace {

using Table = attn::Tensor<std::int32_t>;

constexpr int kBatch = 3, kHeads = 4, kKvHeads = 2, kDim = 32, kPageSize = 8, kPages = 24, kLongest = 64;

const attn::Cpu cpu;
const attn::position::Rope rope{{.dim = kDim}};
const auto spec = attn::spec().position(rope).mask(attn::mask::Causal{});

attn::Tensor<float> noise(const attn::Shape& shape) {
  static std::mt19937 random(1);
  attn::Tensor<float> tensor(shape);
  for (float& x : tensor) x = std::normal_distribution<float>()(random);
  return tensor;
}

// What a model would compute for each sequence's whole text.
const auto text_k = noise({kBatch, kKvHeads, kLongest, kDim});
const auto text_v = noise({kBatch, kKvHeads, kLongest, kDim});
const auto rotated_k = attn::encode(cpu, rope, text_k, 0);

struct Engine {
  attn::Tensor<float> k{{kPages, kPageSize, kKvHeads, kDim}}, v{{kPages, kPageSize, kKvHeads, kDim}};
  attn::Tensor<float> mass{{kBatch, kKvHeads, kLongest}};
  Table table{{kBatch, kLongest / kPageSize}}, positions{{kBatch, kKvHeads, kLongest}};
  Table lengths{{kBatch}}, seen{{kBatch}};
  std::vector<std::int32_t> free_pages = std::vector<std::int32_t>(kPages);

  Engine() { std::iota(free_pages.begin(), free_pages.end(), 0); }

  attn::Pages<float> pages() const {
    return {
        cpu,
        k.view().transposed(1, 2),
        v.view().transposed(1, 2),
        {.table = table, .lengths = lengths, .positions = positions, .rotated = true, .longest = kLongest}};
  }

  float* row(attn::Tensor<float>& pool, int b, int head, int i) {
    return &pool(table(b, i / kPageSize), i % kPageSize, head, 0);
  }

  void append(int b) {
    const int i = lengths(b)++;
    const int position = seen(b)++;
    if (i % kPageSize == 0) {
      table(b, i / kPageSize) = free_pages.back();
      free_pages.pop_back();
    }
    for (int head = 0; head < kKvHeads; ++head) {
      std::copy_n(&rotated_k(b, head, position, 0), kDim, row(k, b, head, i));
      std::copy_n(&text_v(b, head, position, 0), kDim, row(v, b, head, i));
      positions(b, head, i) = position;
      mass(b, head, i) = 0;
    }
  }

  // `q` is [tokens, heads, dim]: `counts[b]` new tokens of each sequence b in turn.
  attn::Tensor<float> step(const attn::Tensor<float>& q, const std::vector<int>& counts) {
    Table starts({kBatch + 1});
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
    for (int b = 0; b < kBatch; ++b) {
      for (int token = starts(b); token < starts(b + 1); ++token) append(b);
    }
    const attn::PackedQueries packed{q, starts};
    const attn::Pages<float> held = pages();
    const auto result = attn::attend(cpu, spec, packed, held);
    const auto received = attn::key_mass(cpu, spec, packed, held, result.lse);
    std::transform(mass.begin(), mass.end(), received.begin(), mass.begin(), std::plus<>());
    return result.out;
  }

  // Indices rise, so tokens only move towards the front.
  void evict(std::int64_t budget) {
    const auto kept = attn::select::choose(cpu, spec, pages(), {.mass = mass}, attn::select::H2O{},
                                           attn::select::Count{budget});
    for (int b = 0; b < kBatch; ++b) {
      for (int head = 0; head < kKvHeads; ++head) {
        for (int i = 0; i < kept.counts(b, head); ++i) {
          const int from = kept.indices(b, head, i);
          if (from == i) continue;
          std::copy_n(row(k, b, head, from), kDim, row(k, b, head, i));
          std::copy_n(row(v, b, head, from), kDim, row(v, b, head, i));
          positions(b, head, i) = positions(b, head, from);
          mass(b, head, i) = mass(b, head, from);
        }
      }
      const int count = kept.counts(b, 0);  // a Count gives every head the same
      for (int entry = (count + kPageSize - 1) / kPageSize; entry * kPageSize < lengths(b); ++entry)
        free_pages.push_back(table(b, entry));
      lengths(b) = count;
    }
  }
};

// The largest difference from plain attention to the whole text, with the evicted tokens masked.
float error_of_decoding(const Engine& engine, const attn::Tensor<float>& q, const attn::Tensor<float>& out) {
  const auto is_held = [&engine](attn::Site s) {
    const std::int32_t* const first = &engine.positions(s.batch, s.kv_head, 0);
    return std::binary_search(first, first + engine.lengths(s.batch), s.k_pos);
  };
  const auto expected =
      attn::attend(attn::Reference{}, spec.mask(is_held), q.view().reshaped({kBatch, kHeads, 1, kDim}),
                   text_k, text_v, {.key_counts = engine.seen});
  float worst = 0;
  for (std::int64_t i = 0; i < out.size(); ++i) {
    const float gap = std::fabs(out.data()[i] - expected.out.data()[i]);
    if (gap > worst || std::isnan(gap)) worst = gap;
  }
  return worst;
}

}  // namespace

int main() {
  Engine engine;
  engine.step(noise({65, kHeads, kDim}), {40, 25, 0});  // two prompts
  engine.step(noise({52, kHeads, kDim}), {1, 1, 50});   // two decode steps and a third prompt
  const std::size_t free_before = engine.free_pages.size();
  engine.evict(16);
  const std::size_t freed = engine.free_pages.size() - free_before;

  const auto q = noise({kBatch, kHeads, kDim});
  const auto out = engine.step(q, {1, 1, 1});
  const float error = error_of_decoding(engine, q, out);
  std::printf("eviction freed %zu pages; decoding then differs from the reference by %.1e\n", freed,
              static_cast<double>(error));
  return freed == (6 + 4 + 7) - 3 * 2 && error < 1e-5F ? 0 : 1;
}
