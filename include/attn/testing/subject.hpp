#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

#include "attn/cache/dense.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/reference/reference.hpp"
#include "attn/testing/accuracy.hpp"
#include "attn/testing/sites.hpp"
#include "attn/testing/trials.hpp"

// All that `check` does with a backend or a spec. The checks themselves know neither type.

namespace attn::detail::checking {

class Subject {
 public:
  virtual ~Subject() = default;

  /// Hands the host spec's policies to `use`, bound for a trial.
  virtual Finding with_sites(const Trial& trial, const std::function<Finding(const Sites&)>& use) const = 0;

  virtual Outcome exact(const Trial& trial) const = 0;
  virtual Allowance allowance(const Trial& trial, const Sites& sites, const Outcome& exact,
                              bool cached) const = 0;

  /// On the backend, from tensors.
  virtual Outcome run(const Trial& trial) const = 0;

  /// On the backend, from its cache, after appending the tokens that this lacks.
  virtual Outcome run_cached(const Trial& trial) = 0;
};

template <class T, class B, class S, class HostSpec>
class SubjectOf final : public Subject {
  using Space = typename B::Space;

 public:
  SubjectOf(const B& backend, const S& spec, const HostSpec& host_spec, const Text<T>& text)
      : backend_(backend),
        spec_(spec),
        host_spec_(host_spec),
        text_(text.map([&](const Tensor<T>& x) { return to(backend, x); })),
        wide_(text.map([](const Tensor<T>& x) { return cast<double>(Reference{}, x); })) {}

  Finding with_sites(const Trial& trial, const std::function<Finding(const Sites&)>& use) const override {
    const auto tables = lender(Reference{});
    return use(Sites(prepare("check", tables, host_spec_, trial.options(), wide_.q(trial), wide_.k(trial),
                             wide_.v(trial))));
  }

  Outcome exact(const Trial& trial) const override {
    auto [out, lse] = reference(trial, wide_.v(trial));
    auto mass = key_mass(Reference{}, host_spec_, wide_.q(trial), wide_.k(trial), lse, trial.options());
    return {std::move(out), std::move(lse), std::move(mass)};
  }

  Allowance allowance(const Trial& trial, const Sites& sites, const Outcome& exact,
                      bool cached) const override {
    Tensor<double> magnitudes = cast<double>(Reference{}, wide_.v(trial));
    for (double& x : magnitudes) x = std::fabs(x);
    const auto& rotation = host_spec_.parts().rotation;
    const bool rounds =
        sizeof(T) == 2 && rotation.pairing().dim > 0 && (cached || !std::same_as<Space, Host>);
    const double factor = attention_factor_of(rotation);
    return {sites,
            wide_.q(trial),
            wide_.k(trial),
            exact.lse,
            reference(trial, magnitudes).out,
            {kRoundoff<T>, rounds ? kRoundoff<T> : 0, std::max(1.0, factor * factor)}};
  }

  Outcome run(const Trial& trial) const override {
    const auto own = [this](const Tensor<std::int32_t>& table) {
      return table.given() ? to(backend_, table) : Tensor<std::int32_t, Space>{};
    };
    const auto q_positions = own(trial.q_positions);
    const auto k_positions = own(trial.k_positions);
    const auto key_counts = own(trial.key_counts);
    const Options<Space> options{.q_positions = q_positions,
                                 .k_positions = k_positions,
                                 .key_counts = key_counts,
                                 .length = trial.length};
    const auto result = attend(backend_, spec_, text_.q(trial), text_.k(trial), text_.v(trial), options);
    return {widened(result.out), widened(result.lse),
            widened(key_mass(backend_, spec_, text_.q(trial), text_.k(trial), result.lse, options))};
  }

  Outcome run_cached(const Trial& trial) override {
    for (const std::int64_t end : {trial.keys - trial.queries, trial.keys}) {
      const std::int64_t first = cache_.size();
      if (end <= first) continue;
      cache_.append(backend_, spec_, text_.k(trial).slice(2, first, end - first),
                    text_.v(trial).slice(2, first, end - first));
    }
    const auto result = attend(backend_, spec_, text_.q(trial), cache_);
    return {widened(result.out), widened(result.lse)};
  }

 private:
  Result<double> reference(const Trial& trial, View<const double> v) const {
    return attend(Reference{}, host_spec_, wide_.q(trial), wide_.k(trial), v, trial.options());
  }

  template <class X>
  Tensor<double> widened(const X& tensor) const {
    return cast<double>(Reference{}, to_host(backend_, tensor));
  }

  const B& backend_;
  const S& spec_;
  const HostSpec& host_spec_;
  Text<T, Space> text_;
  Text<double> wide_;
  DenseCache<T, Space> cache_;
};

}  // namespace attn::detail::checking
