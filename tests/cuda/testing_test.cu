// `attn::testing::check` on the device, with a table in its memory.
#include <doctest/doctest.h>

#include <cstdint>

#include "attn/cuda.hpp"
#include "attn/testing/check.hpp"
#include "cuda/test_stream.hpp"
#include "support/tensors.hpp"

namespace testing_test {

template <class Space>
struct KeyPrior {
  attn::View<const float, Space> by_position;

  ATTN_HD float operator()(float score, attn::Site s) const { return score + by_position(s.k_pos); }
};

struct LatestKeys {
  std::int32_t width;
  std::int32_t claimed_width;

  ATTN_HD bool operator()(attn::Site s) const { return s.q_pos - s.k_pos < width; }

  ATTN_HD attn::Coverage classify(const attn::TileBounds& tile) const {
    return tile.q_pos.min - tile.k_pos.max >= claimed_width ? attn::Coverage::Empty : attn::Coverage::Partial;
  }
};

TEST_CASE("check runs on the device, against a twin whose table is on the host") {
  using attn::testing::Check;
  const attn::Cuda cuda = test_backend();
  const attn::testing::Options options{.batch = 1, .heads = 2, .tokens = 150};
  auto prior = noise({options.tokens}, 1);
  const auto on_device = attn::to(cuda, prior);
  const auto check = [&](LatestKeys mask) {
    const auto spec = attn::spec().position(attn::position::Rope{{.dim = 32}}).mask(mask);
    return attn::testing::check<attn::bf16>(cuda, spec.score(KeyPrior<attn::Device>{on_device}),
                                            spec.score(KeyPrior<attn::Host>{prior}), options);
  };
  CHECK(check({100, 100}));

  const auto skips_too_much = check({100, 10});
  CHECK(skips_too_much.failed(Check::Classify));
  CHECK(skips_too_much.failed(Check::Reference));

  prior(70) += 1;
  const auto twins_differ = check({100, 100});
  CHECK(twins_differ.failures().size() == 1);
  CHECK(twins_differ.failed(Check::Reference));
}

}  // namespace testing_test
