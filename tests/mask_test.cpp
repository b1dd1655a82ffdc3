// The masks by themselves: their definitions, their `classify`, and what they refuse.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "attn/mask/all.hpp"
#include "support/error_line.hpp"
#include "support/masks.hpp"
#include "support/tensors.hpp"

namespace mask_test {

namespace mask = attn::mask;
using attn::Coverage;
using attn::Range;
using attn::Site;
using attn::Tensor;

constexpr std::int32_t kLastPosition = INT32_MAX - 1;

/// The rows of an n x n mask, with a space after each.
std::string mask_picture(const AnyHostMask& drawn, int n, Site site = {}) {
  std::string rows;
  for (site.q_pos = site.q_index = 0; site.q_pos < n; site.q_index = ++site.q_pos) {
    for (site.k_pos = site.k_index = 0; site.k_pos < n; site.k_index = ++site.k_pos)
      rows += drawn(site) ? '#' : '.';
    rows += ' ';
  }
  return rows;
}

std::int64_t allowed_of_64(const AnyHostMask& counted) {
  const std::string unbound = mask_picture(counted, 8);
  counted.bind(0, {.batch = 1, .heads = 1, .kv_heads = 1, .queries = 8, .keys = 8, .length = 8});
  CHECK(mask_picture(counted, 8) == unbound);
  return std::count(unbound.begin(), unbound.end(), '#');
}

Tensor<bool> identity_layout(std::int64_t blocks) {
  Tensor<bool> layout({blocks, blocks});
  for (std::int64_t i = 0; i < blocks; ++i) layout(i, i) = true;
  return layout;
}

std::int64_t floor_quotient(std::int64_t n, std::int64_t d) { return (n - (n % d + d) % d) / d; }

/// What `classify` promises beyond being right.
enum class Tight : std::uint8_t { Always, WhenEmpty, WhenFull };

using MaskFormula = std::function<bool(std::int64_t q, std::int64_t k, Site site)>;

/// Holds a mask to a formula in 64 bits, and `classify` to brute force, on random tiles near the `edges`.
void check_mask_tiles(const AnyHostMask& checked, const MaskFormula& formula,
                      const std::vector<std::int64_t>& edges, Tight tight = Tight::Always) {
  std::mt19937_64 random(1);
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(random() >> 1U) % end; };
  const auto range = [&](std::int64_t most) {
    const std::int64_t size = 1 + below(1 + below(most));
    const std::int64_t edge = edges[static_cast<std::size_t>(below(std::ssize(edges)))];
    const std::int64_t first =
        std::clamp<std::int64_t>(edge - size - 12 + below(size + 24), INT32_MIN, INT32_MAX);
    return Range{static_cast<std::int32_t>(first),
                 static_cast<std::int32_t>(std::min<std::int64_t>(first + size - 1, INT32_MAX))};
  };
  int wrong_sites = 0;
  int wrong_tiles = 0;
  int loose_tiles = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    attn::TileBounds tile{.batch = trial % 2,
                          .head = trial / 2 % 2,
                          .q_pos = range(12),
                          .k_pos = range(trial % 64 < 4 ? 400 : 12)};
    tile.q_index = tile.q_pos;
    Site site{.batch = tile.batch, .head = tile.head};
    bool some = false;
    bool all = true;
    for (std::int64_t q = tile.q_pos.min; q <= tile.q_pos.max; ++q) {
      for (std::int64_t k = tile.k_pos.min; k <= tile.k_pos.max; ++k) {
        site.q_pos = site.q_index = static_cast<std::int32_t>(q);
        site.k_pos = static_cast<std::int32_t>(k);
        const bool kept = formula(q, k, site);
        wrong_sites += kept != checked(site) ? 1 : 0;
        some = some || kept;
        all = all && kept;
      }
    }
    const Coverage said = checked.classify(tile);
    wrong_tiles += (said == Coverage::Empty && some) || (said == Coverage::Full && !all) ? 1 : 0;
    const bool must_know = (!some && tight != Tight::WhenFull) || (all && tight != Tight::WhenEmpty);
    loose_tiles += must_know && said == Coverage::Partial ? 1 : 0;
  }
  CHECK(wrong_sites == 0);
  CHECK(wrong_tiles == 0);
  CHECK(loose_tiles == 0);
}

/// Short runs of a few values.
std::vector<std::int64_t> random_runs(std::size_t count, unsigned values, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::int64_t> row;
  while (row.size() < count)
    row.insert(row.end(), 1 + random() % 9, static_cast<std::int64_t>(random() % values));
  row.resize(count);
  return row;
}

template <class Kind>
void check_refuses_call(const AnyHostMask& refusing, const attn::Problem& problem,
                        std::initializer_list<std::string_view> parts) {
  check_error_line<Kind>([&] { return refusing.bind(0, problem); }, parts);
}

TEST_CASE("each mask allows the expected number of the 64 pairs of 8 tokens") {
  CHECK(allowed_of_64(mask::Causal{}) == 36);
  CHECK(allowed_of_64(mask::CausalTopLeft{}) == 36);
  CHECK(allowed_of_64(mask::Window{3}) == 21);
  CHECK(allowed_of_64(mask::TwoSidedWindow{3}) == 34);
  CHECK(allowed_of_64(mask::Strided{3}) == 22);
  CHECK(allowed_of_64(mask::Strided{3} & mask::Causal{}) == 15);
  CHECK(allowed_of_64(mask::FixedColumns{3}) == 24);
  CHECK(allowed_of_64(mask::Dilated{{.width = 3, .stride = 2}}) == 28);
  CHECK(allowed_of_64(mask::Global{{0}}) == 15);
  CHECK(allowed_of_64(mask::Longformer{{.width = 3, .global = {0}}}) == 44);
  CHECK(allowed_of_64(mask::Prefix{3}) == 39);
  CHECK(allowed_of_64(mask::Documents::from_lengths({3, 5})) == 34);
  CHECK(allowed_of_64(mask::Documents::from_ids({7, 7, 7, -1, -1, -1, -1, -1})) == 34);
  CHECK(allowed_of_64(mask::Padding::right({5})) == 25);
  CHECK(allowed_of_64(mask::Padding::left({5}, 8)) == 25);
  CHECK(allowed_of_64(mask::Padding::from_table({0, 1, 1, 1, 0, 1, 1, 0})) == 25);
  CHECK(allowed_of_64(mask::BlockSparse{identity_layout(3), 3}) == 22);
  CHECK(allowed_of_64(mask::Explicit{filled<bool>({8, 8}, 1)}) == 64);
}

TEST_CASE("masks that own tables join with &, | and !") {
  CHECK(allowed_of_64(mask::TwoSidedWindow{3} | mask::Global{{0}}) == 44);
  CHECK(allowed_of_64(mask::Documents::from_lengths({3, 5}) & mask::Prefix{0}) == 6 + 15);
  CHECK(allowed_of_64((!mask::Padding::right({5})) & mask::Explicit{filled<bool>({1, 8}, 1)}) == 64 - 25);
  CHECK(allowed_of_64(!mask::BlockSparse{identity_layout(3), 3}) == 64 - 22);
}

TEST_CASE("BigBird with 8 blocks and one random block has 50, and row 3 adds block 1") {
  const mask::BigBirdOptions options{.length = 8, .heads = 1, .block = 1, .random_blocks = 1, .seed = 1};
  CHECK(allowed_of_64(mask::BigBird{options}) == 50);
  CHECK(mask_picture(mask::BigBird{options}, 8).substr(3 * 9, 8) == "#####..#");
  CHECK(allowed_of_64(mask::BigBird{{.length = 8, .heads = 1, .block = 1, .random_blocks = 0}}) == 44);
  CHECK(allowed_of_64(mask::BigBird{{.length = 8, .heads = 1, .block = 1, .random_blocks = 99}}) == 64);
}

TEST_CASE("BigBird's heads each take the blocks with their own smallest draws") {
  const std::int64_t block = 7;
  const std::int64_t last = 39;
  const mask::BigBird bird{{.length = last * block + 1, .heads = 2, .block = block, .seed = 5}};
  const auto is_fixed = [&](std::int64_t i, std::int64_t j) {
    return std::abs(i - j) <= 1 || i == 0 || j == 0 || i == last || j == last;
  };
  const auto formula = [&](std::int64_t q, std::int64_t k, Site s) {
    const std::int64_t i = floor_quotient(q, block);
    const std::int64_t j = floor_quotient(k, block);
    if (std::min(i, j) < 0 || std::max(i, j) > last) return false;
    int smaller_draws = 0;
    for (std::int64_t other = 0; !is_fixed(i, j) && other <= last; ++other) {
      const bool is_smaller =
          attn::detail::uniform(5, s.head, i, other) < attn::detail::uniform(5, s.head, i, j);
      smaller_draws += !is_fixed(i, other) && is_smaller ? 1 : 0;
    }
    return smaller_draws < 3;
  };
  check_mask_tiles(bird, formula, {0, 60, 120, 224, 280});
  CHECK(mask_picture(bird, 99, {.head = 0}) != mask_picture(bird, 99, {.head = 1}));
}

TEST_CASE("the arithmetic masks and their classify are exact, at negative positions and near 2^31 too") {
  using I = std::int64_t;
  for (const I t : {I{1}, I{2}, I{3}, I{7}, I{64}, I{1000003}, (I{1} << 30) + 1, I{INT32_MAX}}) {
    CAPTURE(t);
    const std::vector<I> edges{INT32_MIN, -t, 0, t, 2 * t, kLastPosition / t * t, kLastPosition};
    check_mask_tiles(
        mask::Window{t}, [=](I q, I k, Site) { return q >= k && q - k < t; }, edges);
    check_mask_tiles(
        mask::TwoSidedWindow{t}, [=](I q, I k, Site) { return std::abs(q - k) < t; }, edges);
    check_mask_tiles(
        mask::Strided{t}, [=](I q, I k, Site) { return (q - k) % t == 0; }, edges);
    check_mask_tiles(
        mask::FixedColumns{t}, [=](I, I k, Site) { return k % t == 0; }, edges);
    check_mask_tiles(
        mask::Dilated{{.width = 3, .stride = t}},
        [=](I q, I k, Site) { return (q - k) % t == 0 && std::abs(q - k) < 3 * t; }, edges);
    check_mask_tiles(
        mask::Prefix{{t, 0}}, [=](I q, I k, Site s) { return k <= q || k < (s.batch == 0 ? t : 0); }, edges);
  }
  const std::vector<I> ends{INT32_MIN, 0, kLastPosition};
  check_mask_tiles(
      mask::CausalTopLeft{}, [](I q, I k, Site) { return k <= q; }, ends);
  check_mask_tiles(
      mask::TwoSidedWindow{INT64_MAX}, [](I, I, Site) { return true; }, ends);
  check_mask_tiles(
      mask::Dilated{{.width = INT64_MAX, .stride = INT32_MAX}},
      [](I q, I k, Site) { return (q - k) % INT32_MAX == 0; }, ends);
}

TEST_CASE("global tokens, in any order and at any position, and Longformer") {
  using I = std::int64_t;
  const std::vector<I> global{40, 0, 1, 2, 9, 40, 11, kLastPosition, kLastPosition - 7};
  const auto is_global = [&](I q, I k, Site) {
    return std::any_of(global.begin(), global.end(),
                       [&](I position) { return position == q || position == k; });
  };
  const std::vector<I> edges{INT32_MIN, 0, 10, 40, kLastPosition};
  check_mask_tiles(mask::Global{global}, is_global, edges);
  check_mask_tiles(
      mask::Global{std::vector<I>{}}, [](I, I, Site) { return false; }, edges);
  for (const I stride : {1, 3}) {
    const auto formula = [&](I q, I k, Site s) {
      return is_global(q, k, s) || ((q - k) % stride == 0 && std::abs(q - k) < 5 * stride);
    };
    check_mask_tiles(mask::Longformer{{.width = 5, .stride = stride, .global = global}}, formula, edges,
                     Tight::WhenEmpty);
  }
}

TEST_CASE("documents from lengths or ids, per sequence") {
  using I = std::int64_t;
  const std::vector<std::vector<I>> lengths{{0, 1, 1, 9, 0, 20, kLastPosition - 40, 4, 6}, {17, 3, 30}};
  const auto document = [&](I position, std::int32_t batch) {
    I index = 0;
    for (const I length : lengths[static_cast<std::size_t>(batch)]) {
      if (position >= 0 && position < length) return index;
      position -= length;
      ++index;
    }
    return I{-1};
  };
  check_mask_tiles(mask::Documents::from_lengths(lengths),
                   [&](I q, I k, Site s) {
                     return document(q, s.batch) >= 0 && document(q, s.batch) == document(k, s.batch);
                   },
                   {INT32_MIN, 0, 20, 45, kLastPosition});

  std::vector<std::vector<I>> ids{random_runs(90, 12, 1), random_runs(70, 3, 2)};
  const auto same_id = [&](I q, I k, Site s) {
    const std::vector<I>& row = ids[static_cast<std::size_t>(s.batch)];
    return std::min(q, k) >= 0 && std::max(q, k) < std::ssize(row) &&
           *(row.begin() + q) == *(row.begin() + k);
  };
  check_mask_tiles(mask::Documents::from_ids(ids), same_id, {0, 25, 50, 75}, Tight::WhenFull);
  for (auto& row : ids) std::sort(row.rbegin(), row.rend());
  check_mask_tiles(mask::Documents::from_ids(ids), same_id, {0, 25, 50, 75});
}

TEST_CASE("padding on the right, on the left and from a table") {
  using I = std::int64_t;
  const std::vector<I> edges{INT32_MIN, 0, 25, 50, kLastPosition};
  check_mask_tiles(
      mask::Padding::right({30, 0}),
      [](I q, I k, Site s) { return s.batch == 0 && std::min(q, k) >= 0 && std::max(q, k) < 30; }, edges);
  check_mask_tiles(
      mask::Padding::left({30, 50}, 50),
      [](I q, I k, Site s) { return std::min(q, k) >= (s.batch == 0 ? 20 : 0); }, edges);
  const std::vector<I> entries = random_runs(120, 2, 3);
  const attn::View<const I> table(entries.data(), {2, 60});
  const auto both_real = [&](I q, I k, Site s) {
    return std::min(q, k) >= 0 && std::max(q, k) < 60 && table(s.batch, q) == 1 && table(s.batch, k) == 1;
  };
  check_mask_tiles(mask::Padding::from_table(table), both_real, edges);
}

TEST_CASE("nested braces give a row per sequence, and one row serves every sequence") {
  CHECK(mask_picture(mask::Documents::from_lengths({{1}, {2}}), 2, {.batch = 1}) == "## ## ");
  CHECK(mask_picture(mask::Documents::from_lengths({1, 2}), 2, {.batch = 1}) == "#. .# ");
  CHECK(mask_picture(mask::Prefix{2}, 3, {.batch = 5}) == "##. ##. ### ");
  CHECK(mask_picture(mask::BlockSparse{identity_layout(2), 1}, 2, {.head = 5}) == "#. .# ");
}

TEST_CASE("a block-sparse layout per head, over several words of bits") {
  using I = std::int64_t;
  const I blocks = 70;
  const std::vector<I> entries = random_runs(2 * blocks * blocks, 2, 4);
  const attn::View<const I> layout(entries.data(), {2, blocks, blocks});
  for (const I block : {I{1}, I{5}, I{INT32_MAX / 69}}) {
    CAPTURE(block);
    const auto formula = [&](I q, I k, Site s) {
      return std::min(q, k) >= 0 && std::max(q, k) < blocks * block &&
             layout(s.head, q / block, k / block) != 0;
    };
    check_mask_tiles(mask::BlockSparse{layout, block}, formula,
                     {INT32_MIN, 0, 32 * block, 64 * block, blocks * block});
  }
}

TEST_CASE("an explicit table broadcasts as in PyTorch, is read by index, and is borrowed or owned") {
  auto table = tensor<std::uint8_t>({2, 2, 2}, {1, 0, 0, 0, 0, 2, 1, 1});
  const mask::Explicit borrowed{table.view()};
  const mask::Explicit owned{table};
  CHECK(mask_picture(owned, 2, {.batch = 3, .head = 0}) == "#. .. ");
  CHECK(mask_picture(owned, 2, {.batch = 3, .head = 1}) == ".# ## ");
  CHECK(owned({.q_pos = 100, .k_pos = 200, .q_index = 0, .k_index = 0}));
  CHECK(mask_picture(mask::Explicit{table.view().transposed(0, 2)}, 2) == "#. .# ");
  CHECK(mask_picture(mask::Explicit{table.view().reshaped({4, 1, 1, 2})}, 2, {.batch = 2, .head = 7}) ==
        ".# .# ");
  table(0, 1, 1) = 1;
  CHECK(mask_picture(borrowed, 2) == "#. .# ");
  CHECK(mask_picture(owned, 2) == "#. .. ");
}

TEST_CASE("impossible parameters of masks are refused by name") {
  const auto refuses = [](const std::function<void()>& make, std::initializer_list<std::string_view> parts) {
    check_error_line<attn::Error>(make, parts);
  };
  refuses([] { mask::Strided{0}; }, {"mask::Strided", "stride is 0", "expected 1 to"});
  refuses([] { mask::FixedColumns{std::int64_t{1} << 31}; }, {"mask::FixedColumns", "stride is 2147483648"});
  refuses([] { mask::Dilated{{.width = 0, .stride = 2}}; }, {"mask::Dilated", "width is 0"});
  refuses([] { mask::Longformer{{.width = 2, .stride = -1}}; }, {"mask::Longformer", "stride is -1"});
  refuses([] { mask::Longformer{{.width = 2, .global = {-1}}}; },
          {"mask::Longformer", "global position is -1"});
  refuses([] { mask::Global{{INT32_MAX}}; }, {"mask::Global", "position is 2147483647"});
  refuses([] { mask::Prefix{-2}; }, {"mask::Prefix", "length is -2"});
  refuses([] { mask::Prefix{std::vector<std::int64_t>{}}; }, {"mask::Prefix", "lengths is empty"});
  refuses([] { mask::BigBird{{.heads = 1}}; }, {"mask::BigBird", "length is 0"});
  refuses([] { mask::BigBird{{.length = 9}}; }, {"mask::BigBird", "heads is 0"});
  refuses([] { mask::BigBird{{.length = 9, .heads = 1, .block = 0}}; }, {"mask::BigBird", "block is 0"});
  refuses([] { mask::BigBird{{.length = 9, .heads = 1, .random_blocks = -1}}; }, {"random_blocks is -1"});
  refuses([] { mask::BigBird{{.length = INT32_MAX, .heads = 1}}; }, {"mask::BigBird", "larger block"});
  refuses([] { mask::Documents::from_lengths({3, -1}); }, {"mask::Documents", "length is -1"});
  refuses([] { mask::Documents::from_lengths({INT32_MAX, 1}); }, {"mask::Documents", "length is 1"});
  refuses([] { mask::Documents::from_ids(Tensor<int>({1, 2, 3})); }, {"mask::Documents", "ids is [1, 2, 3]"});
  refuses([] { mask::Padding::right(std::vector<int>{}); }, {"mask::Padding", "lengths is empty"});
  refuses([] { mask::Padding::left({9}, 8); }, {"mask::Padding", "length is 9", "0 to 8"});
  refuses([] { mask::Padding::from_table({1, 2}); }, {"mask::Padding", "table is 2", "0 to 1"});
  refuses([] { mask::BlockSparse(Tensor<bool>({2, 3}), 4); }, {"mask::BlockSparse", "layout is [2, 3]"});
  refuses([] { mask::BlockSparse(identity_layout(2), 0); }, {"mask::BlockSparse", "block is 0"});
}

TEST_CASE("a mask that does not cover the call is refused by name") {
  const attn::Problem call{.batch = 3, .heads = 4, .kv_heads = 2, .queries = 2, .keys = 9, .length = 9};
  check_refuses_call<attn::ArgumentError>(mask::TwoSidedWindow{0}, call,
                                          {"mask::TwoSidedWindow", "width is 0"});
  const auto refuses = check_refuses_call<attn::ShapeError>;
  refuses(mask::Prefix{{1, 2}}, call, {"mask::Prefix", "2 sequences", "batch of 3"});
  refuses(mask::Padding::right({1, 2}), call, {"mask::Padding", "2 sequences", "batch of 3"});
  refuses(mask::Padding::from_table({1, 1}), call, {"mask::Padding", "covers 2 positions", "position 8"});
  refuses(mask::Documents::from_lengths({3, 5}), call, {"mask::Documents", "covers 8 positions"});
  refuses(!mask::Documents::from_ids({3, 5}), call, {"mask::Documents", "covers 2 positions"});
  refuses(mask::BlockSparse{identity_layout(2), 4}, call, {"mask::BlockSparse", "covers 8 positions"});
  refuses(mask::BlockSparse{Tensor<bool>({2, 3, 3}), 4}, call, {"mask::BlockSparse", "2 heads", "q has 4"});
  refuses(mask::BigBird{{.length = 8, .heads = 4}}, call, {"mask::BigBird", "covers 8 positions"});
  for (const attn::Shape& shape : {attn::Shape{9, 9}, {2, 2}, {3, 2, 9}, {2, 1, 2, 9}}) {
    refuses(mask::Explicit{Tensor<bool>(shape)}, call, {"mask::Explicit", shape.text(), "[3, 4, 2, 9]"});
  }
}

}  // namespace mask_test
