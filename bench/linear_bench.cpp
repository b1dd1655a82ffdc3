// Linear attention, Performer, Linformer and gated retention, against exact causal attention and against
// themselves at a tenth of the length.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "attn/approx/linear.hpp"
#include "attn/approx/linformer.hpp"
#include "attn/approx/performer.hpp"
#include "attn/approx/retention.hpp"
#include "harness/results.hpp"
#include "last_rows.hpp"
#include "variant.hpp"

namespace bench::linear_bench {

namespace approx = attn::approx;
using attn::Tensor;
using attn::View;

constexpr Size kLong = prefill(2, 1, 32768);
constexpr Size kTenfold = prefill(2, 1, 10 * kLong.keys);
constexpr std::int64_t kFeatures = 256;  // Performer's default, and Linformer's usual mixtures

enum class Method : std::uint8_t { Linear, Performer, Linformer, Retention };

struct Variant {
  const char* name;
  Method method;
  bool is_causal;
};

struct Inputs {
  Tensor<float> q;
  Tensor<float> k;
  Tensor<float> v;
  Tensor<float> weights = {};  ///< Linformer's E and F, or retention's log-gates
  Tensor<float> out = {};
};

Inputs inputs(Method method, const Size& size) {
  Inputs made{noise<float>(size.q_shape(), 1), noise<float>(size.k_shape(), 2),
              noise<float>(size.v_shape(), 3)};
  if (method == Method::Linformer) {
    made.weights = noise<float>({kFeatures, size.keys}, 4);
    for (float& weight : made.weights) weight /= std::sqrt(static_cast<float>(size.keys));
  } else if (method == Method::Retention) {
    made.weights = noise<float>({1, size.kv_heads, size.keys}, 4);
    for (float& gate : made.weights) gate = -std::log1p(std::exp(gate)) / 16;
  }
  return made;
}

/// Each method has its default settings.
template <class B>
Tensor<float> run(const B& backend, const Variant& variant, const Inputs& in, View<const float> q) {
  const auto by = [&](const auto& method) {
    return variant.is_causal ? approx::attend(backend, method, causal(), q, in.k, in.v)
                             : approx::attend(backend, method, attn::spec(), q, in.k, in.v);
  };
  if (variant.method == Method::Linear) return by(approx::Linear{});
  if (variant.method == Method::Performer) return by(approx::Performer{});
  if (variant.method == Method::Linformer) return by(approx::Linformer{in.weights, in.weights});
  return approx::retain(backend, {}, causal(), q, in.k, in.v, in.weights);
}

/// Holds each head's last row to the reference's. At the tenfold length the reference would need several GB,
/// so one thread's answer to that query alone stands in.
void check(const Variant& variant, const Size& size, const Inputs& in) {
  const auto last = in.q.view().slice(2, size.queries - 1, 1);
  const auto expected = size.keys > kLong.keys ? run(attn::Cpu{.threads = 1}, variant, in, last)
                                               : run(attn::Reference{}, variant, in, last);
  check_last_rows(in.out, expected);
}

/// The products of the recurrent form, which has the fewest. Every token moves once.
Cost cost(Method method, const Size& size) {
  const auto tokens = static_cast<double>(size.heads * size.queries + size.kv_heads * size.keys);
  const auto width = static_cast<double>(size.dim + size.value_dim);
  const bool projects = method == Method::Performer || method == Method::Linformer;
  return {2 * tokens * (projects ? kFeatures * width : static_cast<double>(size.dim * size.value_dim)),
          tokens * width * sizeof(float)};
}

std::function<Work()> whole(const Variant& variant, const Size& size) {
  return [=] {
    const auto in = std::make_shared<Inputs>(inputs(variant.method, size));
    Work work{.shape = size.text()};
    work.reset = [in] { in->out = {}; };
    work.run = [variant, in] { in->out = run(attn::Cpu{}, variant, *in, in->q); };
    work.check = [variant, size, in] {
      check(variant, size, *in);
      return cost(variant.method, size);
    };
    const std::int64_t before = allocated_bytes();
    work.run();
    work.scratch_bytes = allocated_bytes() - before - static_cast<std::int64_t>(in->out.bytes());
    const auto mib = [](auto bytes) { return std::round(static_cast<double>(bytes) * 0x1p-20 * 10) / 10; };
    const std::string note =
        attn::detail::join(variant.name, ", ", size.text(), ": a call allocates ", mib(work.scratch_bytes),
                           " MiB in all, beside its result of ", mib(in->out.bytes()), " MiB.");
    if (size.keys >= kLong.keys && std::count(notes().begin(), notes().end(), note) == 0)
      notes().push_back(note);
    return work;
  };
}

BENCH_CASES(linear) {
  constexpr Variant kVariants[] = {
      {"linear", Method::Linear, false},       {"linear_causal", Method::Linear, true},
      {"performer", Method::Performer, false}, {"performer_causal", Method::Performer, true},
      {"linformer", Method::Linformer, false}, {"retention", Method::Retention, true}};
  for (const Variant& variant : kVariants) {
    add({"cpu/linear/32k",
         variant.name,
         whole(variant, kLong),
         "cpu/prefill/long_32k",
         {.most_ratio = 0.5},
         true});
  }
  for (const Variant& variant : kVariants) {
    const std::string tenth = std::string("cpu/linear/32k/") + variant.name;
    add({"cpu/linear/tenfold", variant.name, whole(variant, kTenfold), tenth, {.most_ratio = 12}, true});
  }
  for (const Variant& variant : kVariants)
    add({"cpu/linear/4k", variant.name, whole(variant, kPrefill), kPlainPrefill});
}

}  // namespace bench::linear_bench
