#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/contest.hpp"
#include "attn/lab/decoder.hpp"
#include "attn/lab/method_names.hpp"

namespace attn::lab {

/// How a method's budget is shared out: alike to all heads, by `select::Pyramid`, or by `select::AdaKv`.
enum class Spread : std::uint8_t { Even, Pyramid, AdaKv };

namespace detail {

/// `select::ProtectedLike` for an erased method, which must stay on the host.
template <Backend B>
struct RandomLike {
  attn::detail::AnyScorer<B> method;
  std::uint64_t seed = 0;

  static Needs needs() { return select::Random::needs(); }
  select::Protected protect(std::int64_t budget) const { return method.protect(budget); }
  bool spares(std::int32_t layer) const { return method.spares(layer); }

  template <class Evidence>
  auto scores(const B& backend, const Evidence& evidence) const {
    return select::score(backend, evidence, select::Random{seed});
  }
};

}  // namespace detail

/// A named scorer, or `select::Quest`, with its type erased, so that a list of them can be chosen at run
/// time.
///
/// A scorer with a member `seed` gets a fresh draw for each sample. One with a member
/// `void see_tokens(std::int64_t first_position, std::span<const std::int32_t> ids)` is told of the text.
template <Backend B = Cpu>
class EvictionMethod {
 public:
  /// `settings` only go into reports.
  template <class Scorer>
  EvictionMethod(std::string name, Scorer scorer, std::vector<Setting> settings = {},
                 Spread spread = Spread::Even)
      : info_{std::move(name), std::move(settings)},
        selector_(detail::Selector<B>::of(std::move(scorer))),
        spread_(spread) {
    info_.has_budget = selector_.scorer.takes_budget();
    info_.evicts = !selector_.quest;
    info_.renumbers = selector_.scorer.needs().renumber;
  }

  const std::string& name() const { return info_.name; }

  /// This method, marked as a control in reports.
  EvictionMethod as_control() const {
    EvictionMethod marked = *this;
    marked.info_.is_control = true;
    return marked;
  }

  /// The control "random:NAME": this method's budget, protected tokens and whole layers, with random scores.
  EvictionMethod random_control() const {
    if (!info_.ranks())
      detail::fail<ArgumentError>("random_control: got ", name(),
                                  "; expected a method that evicts to a budget");
    return EvictionMethod(std::string(kControlPrefix) + name(), detail::RandomLike<B>{selector_.scorer},
                          info_.settings, spread_)
        .as_control();
  }

  // The rest is for the library's own use.

  MethodInfo info(const ModelConfig& config) const {
    MethodInfo all = info_;
    for (std::int32_t layer = 0; layer < config.layers; ++layer)
      all.spares_layers = all.spares_layers || selector_.scorer.spares(layer);
    return all;
  }

  detail::Selector<B> selector(std::uint64_t seed = 0) const {
    detail::Selector<B> drawn = selector_;
    drawn.scorer.reseed(seed);
    return drawn;
  }

  select::AnyBudget budget(const select::AnyBudget& mean, const ModelConfig& config) const {
    if (!info_.has_budget) return select::NoBudget{};
    if (spread_ == Spread::Pyramid) return select::Pyramid{mean, config.layers};
    if (spread_ == Spread::AdaKv) return select::AdaKv{mean};
    return mean;
  }

 private:
  MethodInfo info_;
  detail::Selector<B> selector_;
  Spread spread_;
};

}  // namespace attn::lab
