// Masks that compare labels take a path of their own on the CPU, which a type-erased mask never reaches.
#include <doctest/doctest.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "attn/attn.hpp"
#include "support/tensors.hpp"

namespace mask_labels_test {

namespace mask = attn::mask;

constexpr int kKeys = 211;

/// The same masks, from their formulas.
struct Plain {
  static int document(int batch, int position) { return position / (7 + 30 * batch) % 3; }
  static bool is_real(int batch, int position) { return position % (9 + batch) != 4; }
  static bool is_global(int position) { return position == 5 || position == 130; }

  bool operator()(attn::Site s) const {
    const bool is_near = s.q_pos - s.k_pos < 12 && s.k_pos - s.q_pos < 12;
    const bool is_linked = is_near || is_global(s.q_pos) || is_global(s.k_pos) ||
                           document(s.batch, s.q_pos) == document(s.batch, s.k_pos);
    return is_linked && is_real(s.batch, s.q_pos) && is_real(s.batch, s.k_pos);
  }
};

/// Comes last in an `&`, so it must not be asked about what `Plain` hides.
struct Guarded {
  std::atomic<int>* trespasses;

  bool operator()(attn::Site s) const {
    if (!Plain{}(s)) ++*trespasses;
    return (s.k_index + s.q_index + s.head) % 5 != 0;
  }
};

template <class Entry>
std::vector<std::vector<int>> rows_of(const Entry& entry) {
  std::vector<std::vector<int>> rows(2);
  for (int i = 0; i < 2 * kKeys; ++i) rows[i < kKeys ? 0 : 1].push_back(entry(i / kKeys, i % kKeys));
  return rows;
}

TEST_CASE("documents, padding and global tokens, joined by & and |, keep what their formulas do") {
  std::atomic<int> trespasses = 0;
  const auto linked = mask::Longformer{{.width = 12, .global = {5, 130}}} |
                      mask::Documents::from_ids(rows_of(Plain::document));
  const auto fast =
      attn::spec().mask(linked & mask::Padding::from_table(rows_of(Plain::is_real)) & Guarded{&trespasses});
  const auto plain = attn::spec().mask(Plain{}).mask(Guarded{&trespasses});

  attn::Tensor<std::int32_t> shuffled({kKeys});
  for (int i = 0; i < kKeys; ++i) shuffled(i) = i * 37 % kKeys;
  const auto kv = noise({2, 1, kKeys, 16}, 2);
  for (const std::int64_t queries : {1, 3, 150}) {
    CAPTURE(queries);
    const auto q = noise({2, 6, queries, 16}, 1);
    for (const attn::Options<>& options : {attn::Options<>{}, {.q_start = 5, .k_positions = shuffled}}) {
      CHECK(max_gap(attn::attend(attn::Cpu{}, fast, q, kv, kv, options).out,
                    attn::attend(attn::Reference{}, plain, q, kv, kv, options).out) < 2e-6);
    }
  }
  CHECK(trespasses == 0);
}

}  // namespace mask_labels_test
