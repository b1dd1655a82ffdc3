// Top-k, hierarchical, routing, hard, additive and cross-modal attention on the host.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>

#include "attn/attn.hpp"
#include "support/additive_case.hpp"
#include "support/error_line.hpp"
#include "support/sparse_cases.hpp"

namespace sparse_test {

namespace approx = attn::approx;
using sparse::Inputs;

const attn::Cpu cpu{};

template <class Method>
double on_worked_example(const Method& method, bool is_causal = false, std::int64_t q_start = 3) {
  const auto q = tensor<double>({1, 1, 1, 2}, {1, 2});
  const auto k = tensor<double>({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0});
  const auto v = tensor<double>({1, 1, 4, 1}, {1, 2, 3, 4});
  const Recipe recipe = is_causal ? kCausal : kUnmasked;
  return approx::attend(attn::Reference{}, method, recipe.masked(), q, k, v, {.q_start = q_start})(0, 0, 0,
                                                                                                   0);
}

TEST_CASE("the sparse methods give the values worked out by hand") {
  const auto near = [](double x) { return doctest::Approx(x).epsilon(2e-6); };
  const auto identity = tensor<double>({2, 2}, {1, 0, 0, 1});
  CHECK(on_worked_example(approx::TopK{.keep = 2}) == near(2.66976));
  CHECK(on_worked_example(approx::Hierarchical{.keep = 1, .region = 2}) == near(1.66976));
  CHECK(on_worked_example(approx::Routing<double>{
            .hidden = {identity}, .logits = {tensor<double>({2, 2}, {0, 0, 1, 0})}, .region = 2}) ==
        near(2.68304));
  CHECK(on_worked_example(approx::Additive<double>{{identity}, {identity}, filled<double>({2}, 1)}) ==
        near(2.24397));
  CHECK(on_worked_example(approx::Hard{}) == 3);
  CHECK(on_worked_example(approx::CrossModal{attn::mask::Documents::from_lengths({2, 2})}) == near(2.36278));

  // The best key is hidden, and so takes no place.
  CHECK(on_worked_example(approx::TopK{.keep = 2}, true, 1) == near(1.66976));
  // The hidden last key would pull its region's mean below the first's.
  CHECK(on_worked_example(approx::Hierarchical{.keep = 1, .region = 2}, true, 2) == 3);
}

template <class B>
void check_all(const B& backend, const Inputs& in) {
  sparse::check_regions(backend, in);
  sparse::check_folds(backend, in);
  sparse::check_cross_modal(backend, in);
}

TEST_CASE("the sparse methods follow their definitions under every kind of policy") {
  for (const sparse::Setup& setup :
       {sparse::Setup{.queries = 100},
        {.mask = MaskKind::Speckle, .queries = 20, .sink = 2, .is_scattered = true},
        {.mask = MaskKind::ByHead, .queries = 90, .dim = 16, .value_dim = 5},
        {.mask = MaskKind::Window, .queries = 1, .dim = 64, .value_dim = 64, .sink = -3}}) {
    CAPTURE(setup.queries);
    const Inputs in(setup);
    check_all(cpu, in);
    if (setup.queries > 20) continue;
    check_all(attn::Reference{}, in);
    sparse::check_additive(cpu, in);
    sparse::check_additive(attn::Reference{}, in);
  }
}

TEST_CASE("regions may be many, and buckets may fill several groups") {
  const Inputs in({.queries = 200, .keys = 260, .dim = 16, .value_dim = 4});
  for (const std::int32_t width : {3, 130}) {
    const std::int64_t keep = width == 3 ? 5 : 2;
    in.check(in.attend(cpu, approx::Hierarchical{.keep = keep, .region = width}),
             [&](const plain_sparse::Row& row) {
               return plain_sparse::hierarchical(row, static_cast<std::size_t>(keep), width);
             });
  }
}

TEST_CASE("keeping every key, or having one region, is exact attention") {
  const Inputs in({.queries = 40, .sink = 1});
  const auto exact = [](const plain_sparse::Row& row) { return plain_sparse::Answer{row.weights}; };
  in.check(in.attend(cpu, approx::TopK{.keep = 230}), exact);
  in.check(in.attend(cpu, approx::TopK{.keep = INT64_MAX, .coarse = {{.keep = INT64_MAX, .region = 7}}}),
           exact);
  in.check(in.attend(cpu, approx::Hierarchical{.keep = 1, .region = INT32_MAX}), exact);
  in.check(in.attend(cpu, sparse::Router(40, 1).on(cpu, 1, 512)), exact);
}

TEST_CASE("the queries of one head may take several slabs") {
  // 24,000 regions, most of them empty, leave room for about 350 queries.
  Inputs in({.queries = 3, .keys = 3, .dim = 16});
  in.q = noise({2, 4, 400, 16}, 1);
  in.q_positions = filled<std::int32_t>({400}, 24000);
  in.k_positions = tensor<std::int32_t>({3}, {0, 23999, 24000});
  const auto exact = attn::attend(attn::Reference{}, in.spec(), in.q, in.k, in.v,
                                  {.q_positions = in.q_positions, .k_positions = in.k_positions});
  CHECK(max_gap(in.attend(cpu, approx::Hierarchical{.keep = 3, .region = 1}), exact.out) < 1e-5);
}

TEST_CASE("a coarse pass that leaves fewer keys than top-k would keep is hierarchical attention") {
  const Inputs in({.queries = 20});
  in.check(in.attend(cpu, approx::TopK{.keep = INT64_MAX, .coarse = {{.keep = 2, .region = 16}}}),
           [](const plain_sparse::Row& row) { return plain_sparse::hierarchical(row, 2, 16); });
}

TEST_CASE("ties go to the earlier key and the earlier region") {
  const attn::Tensor<double> q({1, 1, 1, 2});
  const attn::Tensor<double> k({1, 1, 300, 2});
  attn::Tensor<double> v({1, 1, 300, 1});
  for (std::int64_t i = 0; i < 300; ++i) v.data()[i] = static_cast<double>(i);
  const auto mean = [&](const auto& method) {
    return approx::attend(attn::Reference{}, method, kUnmasked.masked(), q, k, v)(0, 0, 0, 0);
  };
  CHECK(mean(approx::TopK{.keep = 5}) == doctest::Approx(2));
  CHECK(mean(approx::Hierarchical{.keep = 2, .region = 4}) == doctest::Approx(3.5));
  CHECK(mean(approx::Hard{}) == 0);
}

/// Calls `use(method)` for each method that chooses.
template <class Use>
void for_each_method(const Use& use) {
  use(approx::TopK{.keep = 9});
  use(approx::TopK{.keep = 9, .coarse = {{.keep = 2, .region = 16}}});
  use(approx::Hierarchical{.keep = 2, .region = 16});
  use(sparse::Router(40).on(cpu, 2, 16));
  use(approx::Hard{});
  use(approx::Hard{.sample_seed = 1});
}

TEST_CASE("a later token changes no bit of a causal query's choice, nor does the thread count") {
  const Inputs in({.queries = 70, .keys = 70});
  Inputs spoiled = in;
  for (std::int64_t head = 0; head < 4; ++head) {
    spoiled.k(head / 2, head % 2, 69, 3) = kNan;
    spoiled.v(head / 2, head % 2, 69, 3) = kInf;
  }
  for_each_method([&](const auto& method) {
    const auto clean = in.attend(attn::Cpu{.threads = 1}, method);
    const auto out = spoiled.attend(attn::Cpu{.threads = 3}, method);
    CHECK(same_bits(out.view().slice(2, 0, 69), clean.view().slice(2, 0, 69)));
  });
}

TEST_CASE("a query that is NaN spoils its own row alone") {
  Inputs in({.queries = 3, .keys = 70});
  in.q(1, 2, 1, 30) = kNan;
  for_each_method([&](const auto& method) {
    const auto out = in.attend(cpu, method);
    CHECK(std::isnan(out(1, 2, 1, 0)));
    CHECK(std::count_if(out.begin(), out.end(), [](float x) { return std::isnan(x); }) == out.extent(3));
  });
}

TEST_CASE("a draw among equal logits does not depend on how large they are") {
  const auto q = filled<double>({1, 1, 50, 1}, 1);
  const auto v = tensor<double>({1, 1, 4, 1}, {1, 2, 3, 4});
  const auto drawn = [&](double logit) {
    return approx::attend(attn::Reference{}, approx::Hard{.sample_seed = 1}, kUnmasked.masked(), q,
                          filled<double>({1, 1, 4, 1}, logit), v);
  };
  CHECK(same_bits(drawn(1e20), drawn(0)));
}

TEST_CASE("no keys give zeros, and no queries nothing") {
  const Inputs no_keys({.queries = 2, .keys = 0});
  const Inputs no_queries({.queries = 0, .keys = 5});
  for_each_method([&](const auto& method) {
    CHECK(max_gap(no_keys.attend(cpu, method), filled({2, 4, 2, 33}, 0)) == 0);
    CHECK(no_queries.attend(cpu, method).shape() == attn::Shape{2, 4, 0, 33});
  });
}

TEST_CASE("a cache of 16-bit pages gives what its tensors do") {
  using attn::bf16;
  const attn::Reference reference;
  const auto spec = attn::spec().mask(attn::mask::Causal{});
  const auto q = noise<bf16>({1, 2, 5, 32}, 1);
  const auto k = noise<bf16>({1, 1, 100, 32}, 2);
  const auto v = noise<bf16>({1, 1, 100, 32}, 3);
  auto cache = attn::make_cache<bf16>(attn::cache::Paged{});
  cache.append(reference, spec, k, v);
  const auto wide = [&](const auto& x) { return attn::cast<double>(reference, x); };
  const auto check = [&](const auto& method) {
    const auto expected = approx::attend(reference, method, kCausal.masked(), wide(q), wide(k), wide(v));
    CHECK(max_gap(approx::attend(reference, method, spec, q, cache), expected) < 0x1p-7);
  };
  check(approx::TopK{.keep = 7});
  check(approx::Hierarchical{.keep = 2, .region = 24});
}

TEST_CASE("the sparse methods name a bad argument") {
  Inputs in({.queries = 2, .keys = 70});
  const auto refuses = [&](const auto& method, std::initializer_list<std::string_view> parts) {
    check_error_line<attn::Error>([&] { return in.attend(cpu, method); }, parts);
  };
  refuses(approx::TopK{.keep = 0}, {"approx::TopK", "keep is 0"});
  refuses(approx::TopK{.coarse = {{.region = -1}}}, {"TopK::coarse", "region is -1"});
  refuses(approx::Hierarchical{.keep = 0}, {"approx::Hierarchical", "keep is 0"});
  refuses(sparse::Router(40, 3).on(cpu, 2, 16), {"8 regions of 16", "at most the 3"});
  refuses(sparse::Router(39).on(cpu, 2, 16), {"hidden.weight is [7, 39]", "[7, 40]"});
  refuses(approx::Additive<>{}, {"approx::Additive", "query.weight"});
  refuses(approx::CrossModal{attn::mask::Documents::from_lengths({200}), 1.5}, {"gate is 1.5"});
  refuses(approx::CrossModal{attn::mask::Documents::from_lengths({50, 50})}, {"covers 100 positions"});
  Inputs apart = in;
  apart.k_positions(69) = INT32_MAX - 1;
  check_error_line<attn::ShapeError>([&] { return apart.attend(cpu, approx::Hierarchical{.region = 1}); },
                                     {"approx::Hierarchical", "GiB", "wider regions"});
  const attn::View<const float> endless(in.k.data(), {2, 2, INT32_MAX, 40}, {0, 0, 0, 1});
  check_error_line<attn::ShapeError>(
      [&] {
        return approx::attend(cpu, approx::TopK{.keep = INT64_MAX}, in.spec(), noise({2, 4, 512, 40}, 1),
                              endless, endless);
      },
      {"GiB", "Keep less"});
  in.recipe.scale = 0.5;
  refuses(approx::Additive<>{}, {"scale is 0.5"});
  in.k_positions(9) = in.k_positions(8);
  refuses(approx::Hierarchical{}, {"key 9", "positions that rise"});
}

}  // namespace sparse_test
