#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/random.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/transfer.hpp"
#include "attn/select/dmc/decisions.hpp"

namespace attn::select {

/// Dynamic Memory Compression: each KV head either appends a token or merges it into its last entry, which
/// then stands at the new token's position. Keys are merged unrotated.
///
/// Formula: alpha = [k[channel] > 5], and omega = sigmoid(q[channel] + 5) of the group's mean q. A merge
/// gives (z last + omega x) / (z + omega), where z sums the entry's earlier omegas. The channel counts in no
/// logit.
///
/// Paper: Nawrot et al., "Dynamic Memory Compression", 2024, arXiv:2403.09636.
///
/// Pitfall: useful decisions need weights that were retrained for DMC. Others merge never or at random.
struct Dmc {
  std::int64_t channel = 0;  ///< unused if the caller decides

  /// An entry is the mean of only its latest `window` tokens; 0 for all.
  std::int64_t window = 0;

  /// Above 0, the forward pass of training: alpha is a Gumbel-sigmoid of k[channel] - 5, and nothing is
  /// freed. The paper uses 0.1.
  double temperature = 0;
  std::uint64_t seed = 0;  ///< of that noise; give each layer and training step another
};

}  // namespace attn::select

namespace attn::detail {

/// Keeps untrained weights appending, at full weight.
inline constexpr double kDmcOffset = 5;

inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Writes each token's key and mean query on one channel.
template <class T, class Space>
struct ReadChannel {
  View<const T, Space> q;
  View<const T, Space> k;
  std::int64_t channel;
  double* pairs;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, k.extent(1), k.extent(2));
    const std::int64_t group = q.extent(1) / k.extent(1);
    double sum = 0;
    for (std::int64_t head = at.head * group; head < (at.head + 1) * group; ++head)
      sum += convert<double>(*q.at(at.batch, head, at.token, channel));
    pairs[2 * i] = convert<double>(*k.at(at.batch, at.head, at.token, channel));
    pairs[2 * i + 1] = sum / static_cast<double>(group);
  }
};

/// The decisions for tokens at positions from `first`. It waits for a device, since they set the counts.
template <class B, class T, class Space>
select::DmcDecisions read_decisions(const B& backend, const select::Dmc& dmc, View<const T, Space> q,
                                    View<const T, Space> k, std::int64_t first) {
  const std::int64_t channels = std::min(q.extent(3), k.extent(3));
  if (dmc.channel >= channels)
    fail<ArgumentError>("select::Dmc: channel is ", dmc.channel, "; expected 0 to ", channels - 1);
  const Shape shape{k.extent(0), k.extent(1), k.extent(2)};
  select::DmcDecisions read{Tensor<float>(shape), Tensor<float>(shape)};
  auto found = unfilled<double>(backend, {read.merge.size(), 2});
  backend.for_each(read.merge.size(), q.extent(1) / k.extent(1),
                   ReadChannel<T, Space>{q, k, dmc.channel, found.data()});
  const Tensor<double> pairs = move_to_host(backend, std::move(found));
  for (std::int64_t i = 0; i < read.merge.size(); ++i) {
    const double logit = pairs(i, 0) - kDmcOffset;
    double merge = std::isnan(logit) ? logit : static_cast<double>(logit > 0);
    if (dmc.temperature > 0) {
      const Place at = place_of(i, shape[1], shape[2]);
      // The difference of two Gumbel draws is logistic.
      const double draw =
          static_cast<double>(uniform(dmc.seed, at.batch, at.head, first + at.token)) + 0x1p-25;
      merge = sigmoid((logit + std::log(draw / (1 - draw))) / dmc.temperature);
    }
    read.merge.data()[i] = static_cast<float>(merge);
    read.weight.data()[i] =
        std::max(static_cast<float>(sigmoid(pairs(i, 1) + kDmcOffset)), std::numeric_limits<float>::min());
  }
  return read;
}

/// Zeroes a channel. Of queries, it then takes away the part that their rotation will turn into that channel,
/// so that whatever it turns into the keys' meets a zero.
template <class R, class T, class Space>
struct SilenceChannel {
  R rotation;
  View<T, Space> x;
  std::int32_t channel;
  std::int32_t group;
  std::int32_t first;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, x.extent(1), x.extent(2));
    T* const row = x.at(at.batch, at.head, at.token);
    row[channel] = convert<T>(0.0F);
    const Pairing pairing = rotation.pairing();
    if (channel >= pairing.dim) return;
    const std::int32_t pair = pairing.interleaved ? channel / 2 : channel % (pairing.dim / 2);
    const std::int32_t partner =
        pairing.interleaved ? channel ^ 1 : (channel + pairing.dim / 2) % pairing.dim;
    const CosSin turn = cos_sin(angle_of(rotation, pair, {at.batch, at.head / group, first + at.token}));
    const double left = convert<double>(row[partner]) * turn.cos;
    row[channel] = convert<T>(channel < partner ? left * turn.sin : -left * turn.sin);
    row[partner] = convert<T>(left * turn.cos);
  }
};

/// The rows of q and k must be contiguous.
template <class B, class R, class T, class Space>
void silence_channel(const B& backend, const R& rotation, View<T, Space> q, View<T, Space> k,
                     std::int64_t channel, std::int32_t first) {
  check_pairing("Dmc", rotation.pairing(), q.extent(3));
  const std::int64_t end = first + q.extent(2);
  const auto tables = lender(backend);
  const auto bound = bind_as<Role::Rotation>(
      rotation, tables,
      Problem{q.extent(0), q.extent(1), k.extent(1), q.extent(2), end, q.extent(3), 0, end});
  const auto which = static_cast<std::int32_t>(channel);
  const auto group = static_cast<std::int32_t>(q.extent(1) / k.extent(1));
  backend.for_each(
      q.size() / q.extent(3), 16,
      SilenceChannel<std::remove_const_t<decltype(bound)>, T, Space>{bound, q, which, group, first});
  backend.for_each(k.size() / k.extent(3), 1, SilenceChannel<NoRotation, T, Space>{{}, k, which, 1, first});
}

}  // namespace attn::detail
