#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/lab/builtin_methods.hpp"
#include "attn/lab/contest.hpp"
#include "attn/lab/contest_prefill.hpp"

namespace attn::lab {

namespace detail {

template <Backend B>
class ContestOn final : public Contest {
 public:
  explicit ContestOn(Lineup<B> lineup) : lineup_(std::make_shared<const Lineup<B>>(std::move(lineup))) {
    for (const EvictionMethod<B>& method : lineup_->methods) infos_.push_back(method.info(model().config()));
  }

  const ModelConfig& config() const override { return model().config(); }
  const std::vector<MethodInfo>& methods() const override { return infos_; }
  void check_length(std::int64_t tokens) const override { model().check_length(tokens); }
  void check_ids(Ids ids) const override { model().check_ids(ids); }

  void check(std::size_t method, std::int64_t tokens, double keep) const override {
    const EvictionMethod<B>& own = lineup_->method(method);
    check_budget(join(own.name(), " at keep ", keep), own, select::Share{keep}, tokens);
  }

  std::unique_ptr<Prefilled> prefill(Ids ids, const Progress& progress) const override {
    Needs needs = select::AttentionLoss::needs();
    for (const EvictionMethod<B>& method : lineup_->methods) needs = needs | method.selector().scorer.needs();
    return std::make_unique<PrefilledOn<B>>(lineup_, model().cache(needs), std::vector<std::int32_t>(), ids,
                                            progress);
  }

  std::unique_ptr<Reading> streamed(std::size_t method, const StreamOptions& options) const override {
    const EvictionMethod<B>& own = lineup_->method(method);
    const select::Count count{options.budget};
    check_budget(own.name(), own, count, attn::detail::kPositionLimit);
    const Selector<B> selector = own.selector(options.seed);
    Needs needs = selector.scorer.needs();
    needs.renumber = needs.renumber || (options.renumber && !selector.quest);
    const auto in = [&](const auto& storage) {
      return empty_cache<B>(config().layers, storage, needs, selector, own.budget(count, config()),
                            {select::When::Always, options.chunk});
    };
    return std::make_unique<ReadingOn<B>>(
        model(), options.cache == CacheKind::Paged ? in(cache::Paged{}) : in(cache::Dense{}));
  }

 private:
  const Decoder<B>& model() const { return lineup_->model; }

  void check_budget(const std::string& what, const EvictionMethod<B>& method, const select::AnyBudget& mean,
                    std::int64_t tokens) const {
    const attn::detail::Counts<typename B::Space> held(1, 1, tokens);
    for (std::int32_t layer = 0; layer < config().layers; ++layer) {
      attn::detail::plan(what.c_str(), method.selector().scorer, method.budget(mean, config()), layer, held,
                         tokens);
    }
  }

  std::shared_ptr<const Lineup<B>> lineup_;
  std::vector<MethodInfo> infos_;
};

}  // namespace detail

/// A model with these methods, for the experiments. It shares the model's weights.
template <Backend B>
std::unique_ptr<Contest> contest(const Decoder<B>& model,
                                 std::vector<EvictionMethod<std::type_identity_t<B>>> methods) {
  return std::make_unique<detail::ContestOn<B>>(detail::Lineup<B>{model, std::move(methods)});
}

}  // namespace attn::lab
