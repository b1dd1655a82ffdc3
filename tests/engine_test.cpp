// What an inference engine needs: ragged batches, its own pages and packed queries.
#include "support/engine.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"

namespace engine_test {

TEST_CASE_TEMPLATE("within a ragged cache, each head's queries follow its own last key", B, attn::Reference,
                   attn::Cpu) {
  engine::check_ragged_renumbering(B{});
}

TEST_CASE_TEMPLATE("packed queries on an engine's pages match plain tensors, in every layout", B,
                   attn::Reference, attn::Cpu) {
  engine::check_layouts(B{});
  engine::check_packed_positions(B{});
}

TEST_CASE(
    "a packed sequence has the bits that it has alone, with keys split among threads or rotated ahead") {
  const std::vector<engine::Sequence> sequences{{2, 5}, {1, 2000}, {1, 40}, {0, 3}, {200, 210}};
  engine::check_packed_on_pages(attn::Cpu{.threads = 2}, sequences, {});
  engine::check_bits_alone(attn::Cpu{.threads = 2}, sequences);
}

TEST_CASE("packed queries also take padded keys with counts") {
  const attn::Reference exact;
  const engine::PagedBatch in(engine::mixed_batch(), {});
  const attn::PackedQueries q{in.q, in.starts};
  const attn::Options<> options{.key_counts = in.lengths};
  const auto got = attn::attend(exact, engine::spec(), q, in.k, in.v, options);
  engine::check_each_sequence(in, got, attn::key_mass(exact, engine::spec(), q, in.k, got.lse, options));
}

TEST_CASE("table [7, 2, 9] puts token 37 in slot 149, in this layer's pages and in the next one's") {
  const attn::Reference exact;
  attn::Tensor<float> slots({10, 1, 16, 1});
  for (std::int64_t slot = 0; slot < slots.size(); ++slot) slots.data()[slot] = static_cast<float>(slot);
  const auto other = filled(slots.shape(), 5);
  const auto table = tensor<std::int32_t>({1, 4}, {7, 2, 9, -1});
  const auto lengths = tensor<std::int32_t>({1}, {38});
  const attn::Pages pages(exact, slots, slots, {.table = table, .lengths = lengths});
  const attn::Tensor<float> q({1, 1, 1, 1});
  const auto latest = attn::spec().mask(attn::mask::Window{1});
  CHECK(pages.source().shape().keys == 38);
  CHECK(attn::attend(exact, latest, q, pages).out(0, 0, 0, 0) == 149);
  CHECK(attn::attend(exact, latest, q, pages.over(slots, other)).out(0, 0, 0, 0) == 5);
  check_error_line<attn::ShapeError>([&] { return pages.over(slots.view().slice(0, 0, 9), other); },
                                     {"k is [9, 1, 16, 1]", "[10, 1, 16, 1]"});
}

TEST_CASE("a selector chooses from pages what a plain ranking of their keys does") {
  const attn::Reference exact;
  const engine::PagedBatch in({{1, 30}, {0, 0}, {1, 9}}, {.page_size = 7, .by_head = true, .rotated = true});
  const engine::Resident<attn::Reference> own{exact, in};
  const auto kept = attn::select::choose(exact, engine::spec(), own.pages(), attn::select::L2Norm{},
                                         attn::select::Count{6});
  for (std::int64_t head = 0; head < in.lengths.size(); ++head) {
    const auto norm = [&](std::int32_t index) {
      const float* const key = in.k.data() + (head * in.most + index) * engine::kDim;
      return std::inner_product(key, key + engine::kDim, key, 0.0);
    };
    std::vector<std::int32_t> expected(static_cast<std::size_t>(in.lengths.data()[head]));
    std::iota(expected.begin(), expected.end(), 0);
    std::sort(expected.begin(), expected.end(), [&](auto a, auto b) { return norm(a) < norm(b); });
    expected.resize(std::min<std::size_t>(expected.size(), 6));
    std::sort(expected.begin(), expected.end());
    const std::int32_t* const first = kept.indices.data() + head * kept.indices.extent(2);
    CHECK(std::vector(first, first + kept.counts.data()[head]) == expected);
  }
}

TEST_CASE("merge takes over a temporary first part, and leaves a named one as it was") {
  const attn::Reference exact;
  const auto x = noise({1, 1, 4, 2}, 1);
  const auto part = [&](std::int64_t first) {
    return attn::attend_partial(exact, attn::spec(), x, x.view().slice(2, first, 2),
                                x.view().slice(2, first, 2));
  };
  auto first = part(0);
  const auto from_named = attn::merge(exact, first, part(2));
  CHECK(same_bits(first.out, part(0).out));
  const float* const memory = first.out.data();
  const auto from_temporary = attn::merge(exact, std::move(first), part(2));
  CHECK(from_temporary.out.data() == memory);
  CHECK(same_bits(from_temporary.out, from_named.out));
}

TEST_CASE("a batch without sequences, or without tokens, gives empty results") {
  for (const auto& sequences : {std::vector<engine::Sequence>{}, std::vector<engine::Sequence>{{0, 0}}}) {
    const engine::PagedBatch in(sequences, {});
    const engine::Resident<attn::Cpu> own{{}, in};
    CHECK(attn::workspace_bytes(own.backend, engine::spec(), own.queries(), own.pages()) >= 0);
    CHECK(attn::attend(own.backend, engine::spec(), own.queries(), own.pages()).out.shape() ==
          attn::Shape{0, engine::kHeads, engine::kValueDim});
  }
}

TEST_CASE("faults in host tables are refused by name and place") {
  const engine::PagedBatch in({{1, 5}, {1, 20}}, {.page_size = 4, .by_head = true});
  using Own = engine::Resident<attn::Reference>;
  const auto with = [&in](attn::Tensor<std::int32_t> Own::*which, std::int64_t at, std::int32_t value) {
    return [=, &in] {
      Own own{{}, in};
      (own.*which).data()[at] = value;
      own.pages();
    };
  };
  check_error_line<attn::ArgumentError>(with(&Own::lengths, 3, 21),
                                        {"lengths holds 21", "sequence 1, KV head 1", "the 20 tokens"});
  check_error_line<attn::ArgumentError>(with(&Own::lengths, 0, -1), {"lengths holds -1"});
  check_error_line<attn::ArgumentError>(with(&Own::lengths, 1, 9), {"table holds -1", "entry 2"});
  check_error_line<attn::ArgumentError>(with(&Own::table, 0, 28), {"table holds 28", "the 28 pages"});
  check_error_line<attn::ArgumentError>(with(&Own::positions, 2, 1),
                                        {"positions holds 1", "token 2", "rising"});
  check_error_line<attn::ArgumentError>(with(&Own::positions, 0, -1), {"positions holds -1"});

  const Own own{{}, in};
  const auto given = [&own](const attn::Paging<>& paging) { return [=, &own] { own.pages(paging); }; };
  const auto narrow = own.table.view().slice(2, 0, 4);
  check_error_line<attn::ArgumentError>(given({narrow, own.lengths}), {"lengths holds 20", "the 16 tokens"});
  check_error_line<attn::ArgumentError>(given({.table = narrow, .lengths = own.lengths, .longest = 17}),
                                        {"longest is 17", "the 16 tokens"});
  check_error_line<attn::ShapeError>(given({.lengths = own.lengths}), {"table is []"});
  check_error_line<attn::ShapeError>(given({.table = own.table}), {"lengths is []", "[2, 2]"});
  check_error_line<attn::ShapeError>([&] { return attn::Pages(own.backend, own.q, own.v, own.paging()); },
                                     {"k is [2, 4, 16]", "page_size"});
}

TEST_CASE("faults in packed queries are refused by name") {
  const engine::PagedBatch in({{1, 5}, {3, 20}}, {});
  const engine::Resident<attn::Reference> own{{}, in};
  const auto with = [&own](const attn::Tensor<std::int32_t>& starts, const attn::Options<>& options = {}) {
    return [=, &own] {
      attn::attend(own.backend, engine::spec(), attn::PackedQueries{own.q, starts}, own.pages(), options);
    };
  };
  check_error_line<attn::ArgumentError>(with(tensor<std::int32_t>({3}, {0, 1, 5})), {"0 to 5", "4 tokens"});
  check_error_line<attn::ArgumentError>(with(tensor<std::int32_t>({3}, {1, 1, 4})), {"from 1 to 4"});
  check_error_line<attn::ArgumentError>(with(tensor<std::int32_t>({3}, {0, 6, 4})), {"4 after 6"});
  check_error_line<attn::ShapeError>(with(tensor<std::int32_t>({2}, {0, 4})), {"batch of 1", "of 2"});
  check_error_line<attn::ShapeError>(with({}), {"starts is []"});
  check_error_line<attn::ShapeError>(with(in.starts, {.q_positions = in.starts}), {"q_positions", "[4]"});
}

TEST_CASE("a rotation that follows the length sees the longest head, and refuses rotated pages") {
  const attn::Reference exact;
  const auto spec = attn::spec().position(attn::position::Rope{
      {.dim = engine::kDim}, attn::position::DynamicNtk{.factor = 2, .trained_length = 8}});
  const engine::PagedBatch in({{2, 30}}, {.by_head = true});
  const engine::Resident<attn::Reference> own{exact, in};
  const auto expected =
      attn::attend(exact, spec, in.of_sequence(in.q, 0), in.k, in.v, {.key_counts = in.lengths});
  const auto got = attn::attend(exact, spec, own.queries(), own.pages({own.table, own.lengths}));
  CHECK(same_bits(in.of_sequence(got.out, 0), expected.out));
  const auto rotated = own.pages({.table = own.table, .lengths = own.lengths, .rotated = true});
  check_error_line<attn::ArgumentError>([&] { attn::attend(exact, spec, own.queries(), rotated); },
                                        {"follows the sequence's length", "unrotated keys"});
}

}  // namespace engine_test
