#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/integer_rows.hpp"
#include "attn/mask/detail/runs.hpp"

namespace attn {

namespace detail {

struct PaddingView {
  RunFinder finder;

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t label(std::int32_t batch, std::int32_t position) const {
    return finder.label(batch, position);
  }

  ATTN_HD ATTN_DETAIL_INLINE static bool keeps_labels(std::int32_t query, std::int32_t key) {
    return smaller(query, key) != kNoLabel;
  }

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const {
    return keeps_labels(label(s.batch, s.q_pos), label(s.batch, s.k_pos));
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    return smaller(finder.labelled(tile.batch, tile.q_pos), finder.labelled(tile.batch, tile.k_pos));
  }
};

}  // namespace detail

namespace mask {

/// Hides the tokens that only fill a batch's sequences up to one length.
///
/// Formula: visible when q_pos and k_pos are both real tokens.
///
/// Pitfall: positions count the padding too, so do not shift them as transformers' `position_ids` are. A
/// padded query gives 0, where transformers lets it see the real keys. In cross-attention, where queries are
/// not among the keys, use `Options::key_counts` or `Explicit`.
class Padding : public detail::RunMask<detail::PaddingView> {
 public:
  /// Each sequence's first `lengths[b]` tokens are real.
  ATTN_DETAIL_ON_USE
  static Padding right(const detail::IntegerRows& lengths) {
    std::vector<detail::LabelRuns> sequences;
    for (const std::int64_t length : one_row(lengths)) {
      sequences.emplace_back().from(0, 0);
      sequences.back().from(detail::mask_parameter(kName, "length", length, 0), detail::kNoLabel);
    }
    return {sequences, INT64_MAX};
  }

  /// The last `lengths[b]` of `padded_length` tokens are real, and so are all that decoding adds.
  ATTN_DETAIL_ON_USE
  static Padding left(const detail::IntegerRows& lengths, std::int64_t padded_length) {
    const std::int32_t end = detail::mask_parameter(kName, "padded_length", padded_length, 0);
    std::vector<detail::LabelRuns> sequences;
    for (const std::int64_t length : one_row(lengths)) {
      sequences.emplace_back().from(end - detail::mask_parameter(kName, "length", length, 0, end), 0);
    }
    return {sequences, INT64_MAX};
  }

  /// transformers' `attention_mask`: 1 for a real token and 0 for padding, as [batch, tokens] or [tokens].
  /// Braces, vectors and host tensors serve.
  ATTN_DETAIL_ON_USE
  static Padding from_table(const detail::IntegerRows& table) {
    std::vector<detail::LabelRuns> sequences;
    std::int32_t longest = 0;
    for (const auto& row : table.checked(kName, "the table")) {
      detail::mask_parameter(kName, "the table's length", static_cast<std::int64_t>(row.size()), 0);
      detail::LabelRuns& runs = sequences.emplace_back();
      std::int32_t end = 0;
      for (const std::int64_t entry : row) {
        const bool is_real = detail::mask_parameter(kName, "an entry of the table", entry, 0, 1) == 1;
        runs.from(end++, is_real ? 0 : detail::kNoLabel);
      }
      runs.from(end, detail::kNoLabel);
      longest = std::max(longest, end);
    }
    return {sequences, longest};
  }

 private:
  static constexpr const char* kName = "mask::Padding";

  ATTN_DETAIL_ON_USE
  Padding(const std::vector<detail::LabelRuns>& sequences, std::int64_t length)
      : RunMask(kName, sequences, length) {}

  ATTN_DETAIL_ON_USE
  static const std::vector<std::int64_t>& one_row(const detail::IntegerRows& lengths) {
    const auto& rows = lengths.checked(kName, "lengths");
    if (rows.size() > 1 || rows[0].empty()) {
      detail::fail<ShapeError>(kName, ": lengths is ", rows.size() > 1 ? "several rows" : "empty",
                               "; expected one number per sequence");
    }
    return rows[0];
  }
};

}  // namespace mask
}  // namespace attn
