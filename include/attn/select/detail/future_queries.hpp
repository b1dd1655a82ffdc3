#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/device_check.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/rotate.hpp"
#include "attn/select/evidence.hpp"

// The mean and covariance of the queries to come: those of the queries so far, under the mean rotation of the
// next positions.

namespace attn::detail {

/// One row of a mean rotation: its entry on the diagonal, and the one in its partner's column.
struct MeanTurn {
  double own;
  double other;
  std::int64_t partner;
};

template <class R, class Space>
struct AverageTurn {
  R rotation;
  PerHead<Space> next;  ///< the next position that the rotation sees
  std::int32_t positions;
  View<MeanTurn, Space> turns;  ///< [batch, kv_heads, dim]

  ATTN_HD void operator()(std::int64_t item) const {
    const Place at = place_of(item, turns.extent(1), turns.extent(2));
    const Pairing pairing = rotation.pairing();
    MeanTurn& turn = turns.data()[item];
    turn = {1, 0, at.token};
    if (positions == 0 || at.token >= pairing.dim) return;
    const std::int32_t gap = pairing.interleaved ? 1 : pairing.dim / 2;
    const std::int32_t pair = pairing.interleaved ? at.token / 2 : at.token % gap;
    const bool leads = at.token / gap % 2 == 0;
    CosSin sum{0, 0};
    for (std::int32_t i = 0; i < positions; ++i) {
      const CosSin one =
          cos_sin(angle_of(rotation, pair, {at.batch, at.head, next({at.batch, at.head}) + i}));
      sum = {sum.cos + one.cos, sum.sin + one.sin};
    }
    const double factor = attention_factor_of(rotation) / positions;
    turn = {factor * sum.cos, factor * (leads ? -sum.sin : sum.sin), leads ? at.token + gap : at.token - gap};
  }
};

/// Writes one channel's mean, and its row of the covariance.
template <class Space>
struct TurnMoments {
  View<const double, Space> sums;
  double summed;
  View<const MeanTurn, Space> turns;
  View<float, Space> mean;
  View<float, Space> covariance;

  ATTN_HD void operator()(std::int64_t item, Lane lane) const {
    const std::int64_t dim = mean.extent(2);
    const Place at = place_of(item, mean.extent(1), dim);
    const MeanTurn* const rows = turns.at(at.batch, at.head / (mean.extent(1) / turns.extent(1)));
    const double* const table = sums.at(at.batch, at.head);
    const auto average = [&](std::int64_t i) { return table[dim * dim + i] / summed; };
    const MeanTurn& row = rows[at.token];
    const auto left = [&](std::int64_t j) {
      return row.own * (table[at.token * dim + j] / summed - average(at.token) * average(j)) +
             row.other * (table[row.partner * dim + j] / summed - average(row.partner) * average(j));
    };
    if (lane.first == 0)
      mean.data()[item] = static_cast<float>(row.own * average(at.token) + row.other * average(row.partner));
    for (std::int64_t j = lane.first; j < dim; j += lane.step) {
      covariance.data()[item * dim + j] =
          static_cast<float>(rows[j].own * left(j) + rows[j].other * left(rows[j].partner));
    }
  }
};

template <class B, class R, class T, class Space>
void gather_moments(const B& backend, const R& rotation, Problem problem, EvidenceParts<T, Space>& parts) {
  const std::int64_t future = parts.needs.future_positions;
  const bool renumber = parts.source.encoding.renumber;
  const std::int32_t next =
      checked_start("evict", "the next position", renumber ? problem.keys : parts.end, future);
  // A rotation with a table can then refuse; one that follows the length must stay as it turned the keys.
  problem.length = follows_length(rotation) ? next : next + future;
  const auto tables = lender(backend);
  const auto bound = bind_as<Role::Rotation>(rotation, tables, problem);
  auto turns = unfilled<MeanTurn>(backend, {problem.batch, problem.kv_heads, problem.dim});
  backend.for_each(turns.size(), 8 * future,
                   AverageTurn<std::remove_const_t<decltype(bound)>, Space>{
                       bound, renumber ? parts.source.counts : parts.source.ends,
                       static_cast<std::int32_t>(future), turns.view()});
  parts.query_mean = unfilled<float>(backend, {problem.batch, problem.heads, problem.dim});
  parts.query_covariance = unfilled<float>(backend, {problem.batch, problem.heads, problem.dim, problem.dim});
  const auto summed = static_cast<double>(larger<std::int64_t>(1, parts.moments.summed()));
  for_each_row(backend, parts.query_mean.size(), 8 * problem.dim,
               TurnMoments<Space>{parts.moments.sums(), summed, turns.view(), parts.query_mean.view(),
                                  parts.query_covariance.view()});
}

}  // namespace attn::detail
