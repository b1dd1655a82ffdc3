#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cache/needs.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/passes.hpp"

namespace attn {

namespace select {

/// What `FastGen` must be told of each token.
enum class TokenKind : std::uint8_t { Other, Special, Punctuation };

}  // namespace select

namespace detail {

// FastGen's ladder. Each rung keeps all that those below it do.
inline constexpr std::int32_t kSpecialRung = 0;
inline constexpr std::int32_t kPunctuationRung = 1;
inline constexpr std::int32_t kFrequentRung = 2;
inline constexpr std::int32_t kLocalRung = 3;
inline constexpr std::int32_t kFullRung = 4;

// The columns of FastGen's head state, and their number.
inline constexpr std::int32_t kOwnRung = 0;
inline constexpr std::int32_t kLocalWindow = 1;
inline constexpr std::int32_t kRungStates = 2;

struct TokenMass {
  ATTN_HD float operator()(const auto& token) const { return token.mass(); }
};

/// The lowest rung that keeps a token at any age.
template <class Space>
struct LowestRung {
  const select::TokenKind* kinds;  ///< [batch, length]
  std::int64_t length;
  View<const float, Space> frequent;

  ATTN_HD std::int32_t operator()(const auto& token) const {
    const select::TokenKind kind = kinds[token.batch() * length + token.position() - token.first_position()];
    if (kind == select::TokenKind::Special) return kSpecialRung;
    if (kind == select::TokenKind::Punctuation) return kPunctuationRung;
    return token.entry(frequent) > 0 ? kFrequentRung : kFullRung;
  }
};

/// The part of a token's mass that a rung lets the prompt's queries give it.
template <class Space>
struct RecoveredMass {
  LowestRung<Space> lowest;

  ATTN_HD float operator()(const auto& token, std::int32_t rung) const {
    if (lowest(token) <= rung) return token.mass();
    return rung == kLocalRung ? token.mass() - token.distant_mass() : 0;
  }
};

struct PickRung {
  const float* recovered;  ///< [heads, kFullRung]
  double wanted;
  double window;
  double* state;
  std::int64_t states;

  ATTN_HD void operator()(std::int64_t head) const {
    const float* const own = recovered + head * kFullRung;
    std::int32_t rung = 0;
    while (rung < kFullRung && own[rung] < wanted) ++rung;
    state[head * states + kOwnRung] = std::isnan(own[kLocalRung]) ? double{kNotANumber} : rung;
    state[head * states + kLocalWindow] = window;
  }
};

template <class Space>
struct OnItsRung {
  LowestRung<Space> lowest;
  View<const double, Space> state;

  ATTN_HD float operator()(const auto& token) const {
    const double rung = token.head_entry(state, kOwnRung);
    if (std::isnan(rung) || std::isnan(token.mass())) return kNotANumber;
    const bool is_local = rung >= double{kLocalRung} && token.age() < token.head_entry(state, kLocalWindow);
    return is_local || lowest(token) <= rung ? 1 : 0;
  }
};

}  // namespace detail

namespace select {

/// Gives each head the cheapest of five rules that recovers enough of the prompt's attention. It goes with
/// `NoBudget`, and heads end up ragged. A head's first eviction fixes its rule; later ones apply it anew.
///
/// Score: 1 for a token that the rule keeps, and otherwise 0. Each rule adds to the one before: special
/// tokens; punctuation; the `frequent` share of the text with the most attention; a window of the `local`
/// share of the prompt; everything.
///
/// Paper: Ge et al., "Model Tells You What to Discard", 2023, arXiv:2310.01801.
///
/// Pitfall: each of the prompt's queries has its own window. The last one's alone recovers far less.
struct FastGen {
  /// For each sequence, every token of its text. Add a decoded token's before it is evicted with.
  std::vector<std::vector<TokenKind>> kinds = {};
  double recovery = 0.95;
  double frequent = 0.3;
  double local = 0.3;

  static bool takes_budget() { return false; }

  Needs needs() const {
    Needs first = later_needs();
    first.queries = Needs::kAllQueries;
    first.distance = local;
    return first;
  }

  Needs later_needs() const {
    for (const double share : {recovery, frequent, local}) {
      if (share >= 0 && share <= 1) continue;
      detail::fail<ArgumentError>("select::FastGen: recovery is ", recovery, ", frequent is ", frequent,
                                  " and local is ", local, "; expected each from 0 to 1");
    }
    return {.mass = true, .keys_and_values = false, .head_state = detail::kRungStates};
  }

  template <class B, class T, class Space>
  Tensor<float, Space> scores(const B& backend, const Evidence<T, Space>& evidence) const {
    const std::int64_t length = evidence.text_length();
    const auto tables = detail::lender(backend);
    const TokenKind* const lent = lend(tables, joined_kinds(evidence.shape().batch, length));
    const auto mass = each_token(backend, evidence, detail::TokenMass{});
    const auto marks = mark_largest(backend, evidence, mass, detail::share_of(frequent, length));
    const detail::LowestRung<Space> lowest{lent, length, marks};
    const View<double, Space> state = evidence.head_state();
    if (evidence.head_state_is_new()) {
      if (evidence.queries() != length) {
        detail::fail<ArgumentError>("select::FastGen: it was given ", evidence.queries(),
                                    " queries; expected those of all ", length, " tokens of the prompt");
      }
      const auto recovered =
          sum_over_tokens(backend, evidence, detail::kFullRung, detail::RecoveredMass<Space>{lowest});
      backend.for_each(state.extent(0) * state.extent(1), 1,
                       detail::PickRung{recovered.data(), recovery * static_cast<double>(length),
                                        static_cast<double>(detail::share_of(local, length)), state.data(),
                                        state.extent(2)});
    }
    return each_token(backend, evidence, detail::OnItsRung<Space>{lowest, state});
  }

 private:
  ATTN_DETAIL_ON_USE
  std::vector<TokenKind> joined_kinds(std::int64_t batch, std::int64_t length) const {
    if (static_cast<std::int64_t>(kinds.size()) != batch) {
      detail::fail<ShapeError>("select::FastGen: kinds has ", kinds.size(),
                               " rows; expected one for each of ", batch, " sequences");
    }
    std::vector<TokenKind> joined;
    for (const std::vector<TokenKind>& row : kinds) {
      if (static_cast<std::int64_t>(row.size()) < length) {
        detail::fail<ShapeError>("select::FastGen: a row of kinds has ", row.size(), " tokens; expected all ",
                                 length, " of the text, decoded ones too");
      }
      joined.insert(joined.end(), row.begin(), row.begin() + static_cast<std::ptrdiff_t>(length));
    }
    return joined;
  }
};

}  // namespace select
}  // namespace attn
