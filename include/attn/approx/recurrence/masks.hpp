#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/compose.hpp"
#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/shape.hpp"
#include "attn/mask/causal.hpp"
#include "attn/mask/causal_top_left.hpp"
#include "attn/mask/documents.hpp"
#include "attn/mask/padding.hpp"

// Takes an intersection of bound masks apart, for methods that never ask about a pair of tokens.

namespace attn::detail::recurrence {

template <class M, class... Kinds>
inline constexpr bool kHasAny = (std::same_as<M, Kinds> || ...);
template <class First, class Second, class... Kinds>
inline constexpr bool kHasAny<mask::Both<First, Second>, Kinds...> =
    kHasAny<First, Kinds...> || kHasAny<Second, Kinds...>;

template <class M, class... Kinds>
inline constexpr bool kHasOnly = kHasAny<M, NoMask, Kinds...>;
template <class First, class Second, class... Kinds>
inline constexpr bool kHasOnly<mask::Both<First, Second>, Kinds...> = (kHasOnly<First, Kinds...> &&
                                                                       kHasOnly<Second, Kinds...>);

/// What the masks say of one position.
struct Standing {
  bool is_real = true;
  std::int32_t document_end = INT32_MAX;  ///< its document's last position, which also names the document
};

template <class M>
ATTN_HD Standing standing_of(const M& /*mask*/, std::int32_t /*batch*/, std::int32_t /*position*/) {
  return {};
}

ATTN_HD inline Standing standing_of(const PaddingView& mask, std::int32_t batch, std::int32_t position) {
  return {.is_real = mask.label(batch, position) != kNoLabel};
}

ATTN_HD inline Standing standing_of(const DocumentsView& mask, std::int32_t batch, std::int32_t position) {
  const std::int32_t label = mask.label(batch, position);
  return {label != kNoLabel, label};
}

template <class First, class Second>
ATTN_HD Standing standing_of(const mask::Both<First, Second>& both, std::int32_t batch,
                             std::int32_t position) {
  const Standing one = standing_of(both.first, batch, position);
  const Standing other = standing_of(both.second, batch, position);
  return {one.is_real && other.is_real, smaller(one.document_end, other.document_end)};
}

/// One state serves the documents in turn, so none may resume after another. These masks are not bound.
template <class M>
void check_documents_whole(const char* /*operation*/, const M& /*mask*/, std::int64_t /*batch*/) {}

inline void check_documents_whole(const char* operation, const mask::Documents& documents,
                                  std::int64_t batch) {
  const RunFinder& finder = documents.host_view().finder;
  for (std::int32_t sequence = 0; sequence < (finder.stride == 0 ? 1 : batch); ++sequence) {
    const LabelRun* const last = finder.find(sequence, INT32_MAX);
    for (const LabelRun* run = finder.find(sequence, -1); run < last; ++run) {
      if (run->label >= run[1].start) {
        fail<ArgumentError>(operation, ": in sequence ", sequence, ", a document breaks off at position ",
                            run[1].start, " and resumes later; expected each document in one piece");
      }
    }
  }
}

template <class First, class Second>
void check_documents_whole(const char* operation, const mask::Both<First, Second>& both, std::int64_t batch) {
  check_documents_whole(operation, both.first, batch);
  check_documents_whole(operation, both.second, batch);
}

}  // namespace attn::detail::recurrence
