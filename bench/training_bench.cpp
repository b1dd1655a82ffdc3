// `attend` and `backward` together, as in a training step.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "variant.hpp"

namespace bench::training_bench {

template <class T>
struct Step {
  Operands<T> x;
  attn::Tensor<T> grad_out = noise<T>(x.size.out_shape(), 4);
  attn::Tensor<float> lse = attn::Tensor<float>({1, x.size.heads, x.size.queries});
  attn::Gradients<T> grads = {};
};

/// The last queries' gradients, and those of the last keys, which no other query sees under a causal mask.
template <class T, class S>
void check_last_rows(const S& spec, const Step<T>& step) {
  constexpr std::int64_t kChecked = 8;
  const auto last = [](const auto& x) { return x.view().slice(2, x.extent(2) - kChecked, kChecked); };
  const auto exact = attn::backward(attn::Reference{}, spec, last(step.x.q), step.x.k, step.x.v(),
                                    {last(step.x.out), last(step.lse)}, last(step.grad_out));
  const auto compare = [&](const char* name, const attn::Tensor<T>& found, const attn::Tensor<T>& right) {
    const auto a = attn::cast<double>(attn::Reference{}, last(found));
    const auto b = attn::cast<double>(attn::Reference{}, last(right));
    double gaps = 0;
    double squares = 0;
    for (std::int64_t i = 0; i < a.size(); ++i) {
      gaps += std::pow(a.data()[i] - b.data()[i], 2);
      squares += std::pow(b.data()[i], 2);
    }
    const double allowed = sizeof(T) == 4 ? 0x1p-18 : 0x1p-7;
    if (std::sqrt(gaps / squares) <= allowed) return;
    attn::detail::fail<attn::Error>("the gradient of ", name, " is off by ", std::sqrt(gaps / squares),
                                    " of its length; expected at most ", allowed);
  };
  compare("q", step.grads.q, exact.q);
  compare("k", step.grads.k, exact.k);
  compare("v", step.grads.v, exact.v);
}

/// `spec` is causal. The work is seven products: two forward, one to make the logits again, and four.
template <class T = float, class S>
std::function<Work()> step(const S& spec, const Size& size) {
  return [=] {
    const attn::Cpu cpu;
    const auto data = std::make_shared<Step<T>>(Step<T>{Operands<T>::with_keys(size)});
    Operands<T>& x = data->x;
    data->grads =
        attn::backward(cpu, spec, x.q, x.k, x.v(), attn::attend(cpu, spec, x.q, x.k, x.v()), data->grad_out);
    Work work{.shape = size.text()};
    work.scratch_bytes = std::max(attn::workspace_bytes(cpu, spec, x.q, x.k, x.v()),
                                  attn::backward_workspace_bytes(cpu, spec, x.q, x.k, x.v()));
    x.workspace = attn::Tensor<std::byte>({work.scratch_bytes});
    work.run = [cpu, spec, data] {
      auto& [own, grad_out, lse, grads] = *data;
      const attn::Options<> options{.workspace = own.workspace};
      attn::attend_into(cpu, spec, own.q, own.k, own.v(), {own.out, lse}, options);
      attn::backward_into(cpu, spec, own.q, own.k, own.v(), {own.out, lse}, grad_out,
                          {grads.q, grads.k, grads.v, grads.bias, grads.t5_table}, options);
    };
    work.check = [spec, size, data] {
      check_last_rows(spec, *data);
      const std::int64_t pairs = size.heads * size.keys * (size.keys + 1) / 2;
      return Cost{static_cast<double>(pairs * 2 * (4 * size.dim + 3 * size.value_dim)),
                  4 * static_cast<double>(data->x.q.bytes() + data->x.k.bytes())};
    };
    return work;
  };
}

BENCH_CASES(training) {
  const std::string table = "cpu/training";
  const std::string plain = table + "/gqa_4k";
  // A rate of 0 draws nothing, so one kernel serves with and without dropout.
  const auto dropping = [](double rate) { return causal().dropout({.rate = rate}); };
  const auto t5 =
      causal().position(attn::position::T5Bias(noise<float>({32, 8}, 5), {.bidirectional = false}));
  add({table, "gqa_4k", step(dropping(0), kPrefill), {}, {.least_share = 0.7, .no_allocation = true}});
  add({table, "dropout", step(dropping(0.1), kPrefill), plain});
  add({table, "t5", step(t5, kPrefill), plain});
  add({table, "t5_16k", step(t5, prefill(8, 2, 16384)), {}, {.no_allocation = true}, true});
  add({table, "mqa_4k", step(dropping(0), prefill(8, 1, 4096)), plain});
  add({table, "short_512", step(dropping(0), prefill(32, 32, 512, 64))});
}

}  // namespace bench::training_bench
