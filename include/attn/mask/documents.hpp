#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"
#include "attn/mask/detail/integer_rows.hpp"
#include "attn/mask/detail/runs.hpp"

namespace attn {

namespace detail {

struct DocumentsView {
  RunFinder finder;

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t label(std::int32_t batch, std::int32_t position) const {
    return finder.label(batch, position);
  }

  ATTN_HD ATTN_DETAIL_INLINE static bool keeps_labels(std::int32_t query, std::int32_t key) {
    return query == key && key != kNoLabel;
  }

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const {
    return keeps_labels(label(s.batch, s.q_pos), label(s.batch, s.k_pos));
  }

  ATTN_HD Coverage classify(const TileBounds& tile) const {
    const LabelRun* const first_query = finder.find(tile.batch, tile.q_pos.min);
    const LabelRun* const last_query = finder.find(tile.batch, tile.q_pos.max);
    const LabelRun* const first_key = finder.find(tile.batch, tile.k_pos.min);
    const LabelRun* const last_key = finder.find(tile.batch, tile.k_pos.max);
    if (first_query == last_query && first_key == last_key) {
      return keeps_labels(first_query->label, first_key->label) ? Coverage::Full : Coverage::Empty;
    }
    // The runs of the later start and the earlier end bound what the two ranges can have in common.
    const LabelRun* const from = larger(first_query, first_key);
    const LabelRun* const to = smaller(last_query, last_key);
    const bool apart = from->group > to->group || (from == to && from->label == kNoLabel);
    return apart ? Coverage::Empty : Coverage::Partial;
  }
};

}  // namespace detail

namespace mask {

/// Keeps apart the documents that are packed into one sequence. Join it to `Causal` with `&`.
///
/// Formula: visible when id[q_pos] = id[k_pos]. A position outside the table sees nothing and is not seen.
///
/// Paper: Krell et al., "Efficient Sequence Packing without Cross-contamination", 2021, arXiv:2107.02027.
///
/// Pitfall: it reads positions, so they must run on through the sequence and not restart at each document.
/// RoPE and ALiBi depend on distances alone, and give the same result either way.
class Documents : public detail::RunMask<detail::DocumentsView> {
 public:
  /// The documents' lengths, in order: {3, 5} for all sequences, or {{3, 5}, {8}} for each. Vectors and host
  /// tensors serve too.
  ATTN_DETAIL_ON_USE
  static Documents from_lengths(const detail::IntegerRows& lengths) {
    std::vector<detail::LabelRuns> sequences;
    std::int32_t longest = 0;
    for (const auto& row : lengths.checked(kName, "lengths")) {
      detail::LabelRuns& runs = sequences.emplace_back();
      std::int32_t end = 0;
      for (const std::int64_t length : row) {
        const std::int32_t start = end;
        end += detail::mask_parameter(kName, "a document's length", length, 0, INT32_MAX - end);
        runs.from(start, end - 1);
      }
      runs.from(end, detail::kNoLabel);
      assign_groups(runs);
      longest = std::max(longest, end);
    }
    return {sequences, longest};
  }

  /// An id for each position, in the same forms. Ids are any integers, and a document need not be contiguous.
  ATTN_DETAIL_ON_USE
  static Documents from_ids(const detail::IntegerRows& ids) {
    std::vector<detail::LabelRuns> sequences;
    std::int32_t longest = 0;
    for (const auto& row : ids.checked(kName, "ids")) {
      const auto end =
          detail::mask_parameter(kName, "the number of ids", static_cast<std::int64_t>(row.size()), 0);
      sequences.push_back(runs_of_ids(row.data(), end));
      longest = std::max(longest, end);
    }
    return {sequences, longest};
  }

 private:
  static constexpr const char* kName = "mask::Documents";

  ATTN_DETAIL_ON_USE
  Documents(const std::vector<detail::LabelRuns>& sequences, std::int64_t length)
      : RunMask(kName, sequences, length) {}

  ATTN_DETAIL_ON_USE
  static detail::LabelRuns runs_of_ids(const std::int64_t* ids, std::int32_t end) {
    std::unordered_map<std::int64_t, std::int32_t> last_position;
    for (std::int32_t position = 0; position < end; ++position) last_position[ids[position]] = position;
    detail::LabelRuns runs;
    for (std::int32_t position = 0; position < end; ++position)
      runs.from(position, last_position[ids[position]]);
    runs.from(end, detail::kNoLabel);
    assign_groups(runs);
    return runs;
  }

  /// A document's label is its last position, so a group goes on while an earlier label lies ahead.
  ATTN_DETAIL_ON_USE
  static void assign_groups(detail::LabelRuns& runs) {
    std::int32_t group = 0;
    std::int32_t open_until = -1;
    for (detail::LabelRun& run : runs.runs()) {
      if (run.start > open_until) ++group;
      run.group = group;
      open_until = std::max(open_until, run.label);
    }
  }
};

}  // namespace mask
}  // namespace attn
