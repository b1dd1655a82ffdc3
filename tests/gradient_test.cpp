#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <stdexcept>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/four_keys.hpp"
#include "support/tensors.hpp"
#include "support/torch_gradients.hpp"

namespace reference_gradient_test {

// What `backward` and dropout compute. The conformance suite carries them to the fast backends.

namespace position = attn::position;
namespace score = attn::score;
using attn::Tensor;
using torch_gradients::portable;

constexpr attn::Reference kReference;

TEST_CASE("the gradients of one query and four keys, worked out by hand") {
  const four_keys::FourKeys x;
  const auto one = filled({1, 1, 1, 1}, 1);
  const auto grads = attn::backward(kReference, attn::spec(), x.q, x.k, x.v, x.attend(attn::spec()), one);
  CHECK(max_gap(grads.q, {0.02424, 0.10722}) < 1e-5);
  CHECK(max_gap(grads.k.view().slice(2, 0, 1), {-0.14243, -0.28486}) < 1e-5);
  CHECK(max_gap(grads.v, {0.13542, 0.27465, 0.55701, 0.03292}) < 1e-5);
  CHECK_FALSE((grads.bias.given() || grads.t5_table.given() || grads.sinks.given()));
  const auto sunk = attn::spec().score(score::Sinks{1});
  CHECK(max_gap(attn::backward(kReference, sunk, x.q, x.k, x.v, x.attend(sunk), one).sinks, {-0.32342}) <
        1e-5);
}

TEST_CASE("dropout leaves lse, the weights and the mass as they are, and draws by position") {
  const four_keys::FourKeys x;
  const auto spec = attn::spec().dropout({.rate = 0.1, .seed = 1});
  const auto result = attn::attend(kReference, spec, x.q, x.k, x.v, {.q_start = 0});
  CHECK(max_gap(result.out, {2.15350}) < 1e-5);  // the second key is dropped
  CHECK(max_gap(result.lse, {2.70649}) < 1e-5);
  CHECK(max_gap(attn::weights(kReference, spec, x.q, x.k), {0.13542, 0.27465, 0.55701, 0.03292}) < 1e-5);
  CHECK(max_gap(attn::key_mass(kReference, spec, x.q, x.k, result.lse),
                {0.13542, 0.27465, 0.55701, 0.03292}) < 1e-5);

  const auto part = [&](std::int64_t first, std::int64_t count) {
    return attn::attend_partial(kReference, spec, x.q, x.k.view().slice(2, first, count),
                                x.v.view().slice(2, first, count), {.q_start = 0, .k_start = first});
  };
  CHECK(max_gap(attn::finish(kReference, spec, attn::merge(kReference, part(0, 1), part(1, 3))).out,
                {2.15350}) < 1e-5);
  CHECK(max_gap(x.attend(attn::spec().dropout({.rate = 0})).out, {2.48744}) < 1e-5);
  CHECK(max_gap(x.attend(attn::spec().dropout({.rate = 1})).out, {0.0}) == 0);
}

/// The case `every_policy` of tests/scripts/make_gradient_fixtures.py.
struct EveryPolicy {
  Tensor<double> q = portable<double>(1, {2, 4, 3, 5});
  Tensor<double> k = portable<double>(2, {2, 2, 6, 5});
  Tensor<double> v = portable<double>(3, {2, 2, 6, 2});
  Tensor<double> bias = portable<double>(4, {4, 1, 6});
  Tensor<double> table = portable<double>(5, {4, 4});
  Tensor<double> sinks = portable<double>(6, {4});
  Tensor<double> grad_out = portable<double>(7, {2, 4, 3, 2});
  Tensor<double> grad_lse = portable<double>(8, {2, 4, 3});

  auto spec() const {
    return attn::spec()
        .position(position::Rope{{.dim = 4, .base = 100}},
                  position::T5Bias(table, {.bidirectional = false, .max_distance = 4}))
        .score(score::SoftCap{2})
        .score(score::Bias(bias))
        .score(score::Sinks(sinks))
        .mask(attn::mask::Window{4})
        .dropout({.rate = 0.25, .seed = 9});
  }

  template <class S>
  double loss(const S& policies) const {
    const auto result = attn::attend(kReference, policies, q, k, v);
    double sum = 0;
    for (std::int64_t i = 0; i < result.out.size(); ++i) sum += result.out.data()[i] * grad_out.data()[i];
    for (std::int64_t i = 0; i < result.lse.size(); ++i) sum += result.lse.data()[i] * grad_lse.data()[i];
    return sum;
  }

  template <class S>
  attn::Gradients<double> gradients(const S& policies) const {
    return attn::backward(kReference, policies, q, k, v, attn::attend(kReference, policies, q, k, v),
                          {grad_out, grad_lse});
  }

  /// Central differences, in steps that a float table holds exactly.
  template <class MakeSpec>
  std::vector<double> differences(Tensor<double>& x, const MakeSpec& make_spec) const {
    constexpr double kStep = 0x1p-15;
    std::vector<double> slopes;
    for (double& element : x) {
      element += kStep;
      const double above = loss(make_spec());
      element -= 2 * kStep;
      slopes.push_back((above - loss(make_spec())) / (2 * kStep));
      element += kStep;
    }
    return slopes;
  }
};

TEST_CASE("the reference's gradients are those of PyTorch's autograd") {
  const EveryPolicy x;
  const auto grads = x.gradients(x.spec());
  const auto gap = [](const Tensor<double>& found, const auto& torch) {
    return max_gap(found, std::vector<double>(std::begin(torch), std::end(torch)));
  };
  CHECK(gap(attn::attend(kReference, x.spec(), x.q, x.k, x.v).out, torch_gradients::kAutogradOut) < 1e-13);
  CHECK(gap(grads.q, torch_gradients::kAutogradQ) < 1e-13);
  CHECK(gap(grads.k, torch_gradients::kAutogradK) < 1e-13);
  CHECK(gap(grads.v, torch_gradients::kAutogradV) < 1e-13);
  CHECK(gap(grads.bias, torch_gradients::kAutogradBias) < 1e-13);
  CHECK(gap(grads.t5_table, torch_gradients::kAutogradT5Table) < 1e-13);
  CHECK(gap(grads.sinks, torch_gradients::kAutogradSinks) < 1e-13);
  CHECK(grads.bias.shape() == x.bias.shape());
  CHECK(grads.t5_table.shape() == x.table.shape());
}

struct Cube {
  static double derivative(double score, attn::Site /*site*/) { return 1 + 0.03 * score * score; }
  double operator()(double score, attn::Site /*site*/) const { return score + 0.01 * score * score * score; }
};

TEST_CASE("and those of finite differences, through modifiers before and after the tables") {
  EveryPolicy x;
  const std::vector<double> gains{1.5, 0.5, 2, -1};  // a lambda that holds them is borrowed
  const auto spec = [&] {
    return attn::spec()
        .position(
            position::Rope{{.dim = 4, .interleaved = true}, position::Yarn{.factor = 4, .trained_length = 2}})
        .score(
            [gains](auto score, attn::Site s) { return score * gains.at(static_cast<std::size_t>(s.head)); })
        .score(score::Bias(x.bias))
        .score(score::Temperature{2})
        .score(score::Sinks(x.sinks))
        .position(position::Alibi{4}, position::T5Bias(x.table, {.max_distance = 3}), Cube{})
        .scale(0.7)
        .dropout({.rate = 0.2});
  };
  const auto grads = x.gradients(spec());
  CHECK(max_gap(grads.q, x.differences(x.q, spec)) < 1e-7);
  CHECK(max_gap(grads.k, x.differences(x.k, spec)) < 1e-7);
  CHECK(max_gap(grads.v, x.differences(x.v, spec)) < 1e-7);
  CHECK(max_gap(grads.bias, x.differences(x.bias, spec)) < 1e-7);
  CHECK(max_gap(grads.t5_table, x.differences(x.table, spec)) < 1e-7);
  CHECK(max_gap(grads.sinks, x.differences(x.sinks, spec)) < 1e-7);
}

TEST_CASE("dual numbers give the slope of each function that a modifier may use") {
  const auto check = [](const auto& f) {
    for (const double x : {0.3, 1.7}) {
      const attn::math::Dual<double> found = f(attn::math::Dual<double>{x, 1});
      CHECK(found.value == doctest::Approx(f(x)).epsilon(1e-14));
      CHECK(found.slope == doctest::Approx((f(x + 1e-6) - f(x - 1e-6)) / 2e-6).epsilon(1e-8));
    }
  };
  using std::abs, std::cos, std::fabs, std::fmax, std::fmin, std::log, std::log1p, std::pow, std::sin,
      std::sqrt;
  check([](auto x) { return (3 - x) * +x / (x + 2.0F) - -x; });
  check([](auto x) {
    auto y = x;
    return (((y += 2 * x) *= x) -= 1) /= 4;
  });
  check([](auto x) { return attn::math::exp(2 * x) + attn::math::tanh(x / 3); });
  check([](auto x) { return log(2 * x) + log1p(x * x) + sqrt(3 * x) + sqrt(0 * x); });
  check([](auto x) { return sin(2 * x) * cos(3 * x); });
  check([](auto x) { return pow(x - 1, 3) + pow(2, x) + pow(x, x); });
  check([](auto x) { return abs(x - 1) + 2 * fabs(1 - x) + 4 * fmax(x, 1) + 8 * fmin(x, 1); });
  check([](auto x) {
    return std::max(x, decltype(x){1}) + (x > 1 ? x * x : 0.5F) + attn::math::select(x <= 1, x, 2.0F);
  });
}

TEST_CASE("dual numbers have their type's limits, and finite slopes where a modifier levels off") {
  using Dual = attn::math::Dual<float>;
  using Limits = std::numeric_limits<Dual>;
  constexpr Dual kHidden = -Limits::infinity();
  CHECK(kHidden.value == -kInf);
  CHECK(std::clamp(Dual{-3, 1}, Limits::lowest(), Limits::max()).slope == 1);
  CHECK(std::max(Dual{1e-9F, 1}, Limits::epsilon()).slope == 0);

  const Dual hidden{-kInf, 1};
  CHECK(attn::math::tanh(hidden / 10).slope == 0);
  CHECK(attn::math::tanh(hidden * 0.1F).slope == 0);
  CHECK(attn::math::tanh(0.1F * hidden).slope == 0);
  const Dual low{-100, 1};
  CHECK((low / (1 + attn::math::exp(-low))).slope == 0);
}

TEST_CASE("backward names what is wrong, and writes nothing") {
  const four_keys::FourKeys x;
  const auto spec = attn::spec().score(score::Sinks{1});
  const auto result = x.attend(spec);
  auto q = filled(x.q.shape(), 7);
  Tensor<float> k(x.k.shape());
  Tensor<float> v(x.v.shape());
  Tensor<float> two({2});
  const auto refuses = [&](const attn::ResultView<float>& given, const attn::ResultView<float>& grad,
                           const attn::GradientOutputs<float>& to, const char* message) {
    check_error_line<attn::Error>(
        [&] { attn::backward_into(kReference, spec, x.q, x.k, x.v, given, grad, to); },
        {"backward_into: ", message});
  };
  refuses(result, x.q, {q, k, v}, "grad_out is [1, 1, 1, 2]; expected [1, 1, 1, 1]");
  refuses(result, {result.out, two}, {q, k, v}, "grad_lse is [2]; expected [1, 1, 1]");
  refuses(result.out, result.out, {q, k, v}, "the result's lse is []; expected [1, 1, 1]");
  refuses({x.v, result.lse}, result.out, {q, k, v}, "the result's out is [1, 1, 4, 1]");
  refuses(result, result.out, {k, k, v}, "the gradient of q is [1, 1, 4, 2]");
  refuses(result, result.out, {q, v, k}, "the gradient of k is [1, 1, 4, 1]");
  refuses(result, result.out, {q, k}, "the gradient of v is []");
  refuses(result, result.out, {.q = q, .k = k, .v = v, .sinks = two}, "sinks is [2]; expected [1]");
  refuses(result, result.out, {.q = q, .k = k, .v = v, .bias = two},
          "bias was asked for, and the spec has no");
  Tensor<std::byte> small({8});
  check_error_line<attn::ArgumentError>(
      [&] {
        attn::backward_into(kReference, spec, x.q, x.k, x.v, result, result.out, {q, k, v},
                            {.workspace = small});
      },
      {"it has 8 bytes", "backward_workspace_bytes"});
  CHECK(max_gap(q, {7, 7}) == 0);
  for (const double rate : {-0.1, 1.5, double{kNan}}) {
    check_error_line<attn::ArgumentError>([&] { return spec.dropout({.rate = rate}); },
                                          {"dropout's rate is", "0 to 1"});
  }
}

struct FailsAt {
  std::int32_t q_index;

  bool operator()(attn::Site s) const {
    if (s.q_index == q_index && s.k_index == 100) throw std::out_of_range("a policy's own error");
    return true;
  }
};

TEST_CASE("a policy's exception reaches the caller of backward, and leaves no thread waiting") {
  const auto x = noise({1, 1, 400, 4}, 1);
  const attn::Tensor<float> lse({1, 1, 400});
  for (const std::int32_t failing : {0, 200, 399}) {
    CHECK_THROWS_AS(
        attn::backward(attn::Cpu{.threads = 4}, attn::spec().mask(FailsAt{failing}), x, x, x, {x, lse}, x),
        std::out_of_range);
  }
}

}  // namespace reference_gradient_test
