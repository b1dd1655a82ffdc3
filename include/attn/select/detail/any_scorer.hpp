#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "attn/core/random.hpp"
#include "attn/select/scorer.hpp"

namespace attn::detail {

template <class Scorer>
concept IsSeeded = std::integral<decltype(Scorer::seed)> && !std::is_const_v<decltype(Scorer::seed)>;

template <class Scorer>
concept SeesTokens = requires(Scorer& scorer, std::span<const std::int32_t> ids) {
  scorer.see_tokens(0, ids);
};

/// A scorer with its type erased, so that eviction compiles once and each scorer only its scoring loops.
///
/// The lab knows two more optional members of a scorer: `seed`, and `see_tokens(first_position, ids)`, which
/// is told of the text before it is scored.
template <Backend B>
class AnyScorer {
  using Scores = Tensor<float, typename B::Space>;
  using Evidence = select::Evidence<float, typename B::Space>;
  using Ids = std::span<const std::int32_t>;

 public:
  /// One that needs and protects nothing, and must never score.
  AnyScorer() = default;

  template <class Scorer>
  static AnyScorer of(Scorer scorer) {
    AnyScorer any;
    any.needs_ = any.later_needs_ = select::needs_of(scorer);
    if constexpr (requires { scorer.later_needs(); }) any.later_needs_ = scorer.later_needs();
    if constexpr (requires { scorer.evicts_first(); }) any.evicts_first_ = scorer.evicts_first();
    any.takes_budget_ = select::takes_budget(scorer);
    any.is_seeded_ = IsSeeded<Scorer>;
    any.sees_tokens_ = SeesTokens<Scorer>;
    any.scorer_ = std::make_shared<Holder<Scorer>>(std::move(scorer));
    return any;
  }

  bool given() const { return scorer_ != nullptr; }
  Needs needs() const { return needs_; }
  Needs later_needs() const { return later_needs_; }
  bool evicts_first() const { return evicts_first_; }
  bool takes_budget() const { return takes_budget_; }
  bool spares(std::int32_t layer) const { return given() && scorer_->spares(layer); }
  select::Protected protect(std::int64_t budget) const {
    return given() ? scorer_->protect(budget) : select::Protected{};
  }
  Scores scores(const B& backend, const Evidence& evidence) const {
    return scorer_->scores(backend, evidence);
  }

  /// Mixes this into the scorer's own seed.
  void reseed(std::uint64_t seed) {
    if (is_seeded_) own().reseed(seed);
  }

  void see_tokens(std::int64_t first_position, Ids ids) {
    if (sees_tokens_) own().see_tokens(first_position, ids);
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::shared_ptr<Interface> copy() const = 0;
    virtual bool spares(std::int32_t layer) const = 0;
    virtual select::Protected protect(std::int64_t budget) const = 0;
    virtual Scores scores(const B& backend, const Evidence& evidence) const = 0;
    virtual void reseed(std::uint64_t seed) = 0;
    virtual void see_tokens(std::int64_t first_position, Ids ids) = 0;
  };

  template <class Scorer>
  class Holder final : public Interface {
   public:
    explicit Holder(Scorer scorer) : scorer_(std::move(scorer)) {}

    std::shared_ptr<Interface> copy() const override { return std::make_shared<Holder>(scorer_); }
    bool spares(std::int32_t layer) const override { return attn::detail::spares(scorer_, layer); }
    select::Protected protect(std::int64_t budget) const override {
      return attn::detail::protection(scorer_, budget);
    }

    Scores scores(const B& backend, const Evidence& evidence) const override {
      return select::score(backend, evidence, scorer_);
    }

    void reseed([[maybe_unused]] std::uint64_t seed) override {
      if constexpr (IsSeeded<Scorer>)
        scorer_.seed = static_cast<decltype(scorer_.seed)>(attn::detail::hash(scorer_.seed, seed));
    }

    void see_tokens([[maybe_unused]] std::int64_t first_position, [[maybe_unused]] Ids ids) override {
      if constexpr (SeesTokens<Scorer>) scorer_.see_tokens(first_position, ids);
    }

   private:
    Scorer scorer_;
  };

  /// Copies share the scorer until one changes it.
  Interface& own() {
    if (scorer_.use_count() > 1) scorer_ = scorer_->copy();
    return *scorer_;
  }

  std::shared_ptr<Interface> scorer_;
  Needs needs_;
  Needs later_needs_;
  bool evicts_first_ = false;
  bool takes_budget_ = true;
  bool is_seeded_ = false;
  bool sees_tokens_ = false;
};

}  // namespace attn::detail
