#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/merge_queue.hpp"
#include "attn/lab/tokenizer/vocabulary.hpp"

namespace attn::lab::detail {

/// `model.merges` of `tokenizer.json`: joins neighbouring tokens, the earliest rule first and then the
/// leftmost place.
class MergeRules {
 public:
  MergeRules(const TokenizerField& merges, const Vocabulary& vocabulary) {
    for (const TokenizerField& merge : merges.list()) {
      if (merge.is_text() && merge.text().starts_with("#version")) continue;
      const auto id_of = [&](const std::string& token) {
        const auto id = vocabulary.find(token);
        if (!id) merge.refuse("needs the token \"", printable(token), "\", which model.vocab lacks");
        return *id;
      };
      const auto [left, right] = read_pair(merge);
      const std::int32_t left_id = id_of(left);
      const std::int32_t right_id = id_of(right);
      ranks_[pair_key(left_id, right_id)] = static_cast<std::uint32_t>(merged_.size());
      merged_.push_back(id_of(left + right));
      seams_.set(seam(left, right));
    }
  }

  /// False if no rule can ever reach across the place between these two tokens.
  [[nodiscard]] bool may_join(std::string_view left, std::string_view right) const {
    return seams_[seam(left, right)];
  }

  /// Appends what `tokens` merge into.
  void apply(std::span<const std::int32_t> tokens, std::vector<std::int32_t>& ids) const {
    if (tokens.size() == 1) {
      ids.push_back(tokens.front());
      return;
    }
    if (tokens.size() >= std::numeric_limits<std::uint32_t>::max()) {
      fail<ArgumentError>("Tokenizer::encode: a word has ", tokens.size(),
                          " letters; expected under 2^32 - 1");
    }
    const auto letters = static_cast<std::uint32_t>(tokens.size());
    // A linked list with a sentinel at each end. No rule mentions `kGone`.
    std::vector<Link> links(tokens.size() + 2);
    for (std::uint32_t at = 1; at <= letters; ++at) {
      links[at] = {.id = tokens[at - 1], .previous = at - 1, .next = at + 1};
    }
    const auto rule_at = [&](std::uint32_t at) {
      return ranks_.find(pair_key(links[at].id, links[links[at].next].id));
    };

    MergeQueue queue(letters);
    const auto propose = [&](std::uint32_t at) {
      const auto rule = rule_at(at);
      if (rule != ranks_.end()) queue.push(rule->second, at);
    };
    for (std::uint32_t at = 1; at < letters; ++at) propose(at);

    while (const auto candidate = queue.pop()) {
      const auto [rank, at] = *candidate;
      const std::int32_t merged = merged_[rank];
      const auto rule = rule_at(at);
      // An earlier merge may have taken either token.
      if (rule == ranks_.end() || merged_[rule->second] != merged) continue;
      Link& left = links[at];
      Link& right = links[left.next];
      left.id = merged;
      left.next = right.next;
      right.id = kGone;
      links[left.next].previous = at;
      propose(left.previous);
      propose(at);
    }
    for (const Link& link : links) {
      if (link.id != kGone) ids.push_back(link.id);
    }
  }

 private:
  static constexpr std::int32_t kGone = -1;

  struct Link {
    std::int32_t id = kGone;
    std::uint32_t previous = 0;
    std::uint32_t next = 0;
  };

  static std::pair<std::string, std::string> read_pair(const TokenizerField& merge) {
    if (!merge.is_text()) {
      const std::vector<TokenizerField> parts = merge.list();
      if (parts.size() != 2) merge.expected("two tokens");
      return {std::string(parts[0].text()), std::string(parts[1].text())};
    }
    const std::string_view line = merge.text();
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) {
      merge.expected("two tokens with one space between them");
    }
    return {std::string(line.substr(0, space)), std::string(line.substr(space + 1))};
  }

  static std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
  }

  /// The two bytes that meet, which further merges on either side cannot change.
  static std::size_t seam(std::string_view left, std::string_view right) {
    if (left.empty() || right.empty()) return 0;
    return static_cast<unsigned char>(left.back()) * std::size_t{256} +
           static_cast<unsigned char>(right.front());
  }

  std::unordered_map<std::uint64_t, std::uint32_t> ranks_;
  std::vector<std::int32_t> merged_;  // by rank
  std::bitset<std::size_t{256} * 256> seams_;
};

}  // namespace attn::lab::detail
