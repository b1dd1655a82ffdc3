#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/approx/recurrence/job.hpp"
#include "attn/approx/recurrence/schedule.hpp"
#include "attn/approx/recurrence/sweep_tokens.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/tensor.hpp"

// What all the threads of a sweep share. `Kit` is the backend's set of SIMD steps.

namespace attn::detail::recurrence {

/// The floats in a row of a matrix.
template <class Kit>
struct Width {
  /// Rows lie an odd number of cache lines apart, so that a column does not crowd a few sets of L1.
  explicit Width(std::int64_t count)
      : used(count), padded(round_up(count, Kit::kWidth)), stride((ceil_div(count, 16) | 1) * 16) {}

  void clear_padding(float* row) const { std::fill(row + used, row + padded, 0.0F); }

  void scale(float* row, float factor) const {
    for (float* at = row; at < row + padded; at += Kit::kWidth) Kit::store(at, Kit::load(at) * factor);
  }

  std::int64_t used;
  std::int64_t padded;  ///< whole vectors
  std::int64_t stride;
};

template <class Kit>
struct Plan : Job<float, Host> {
  /// A span's chunks are summed from zero, and then the spans in order. That lets threads share a head with
  /// no bit changed, and it rounds less.
  static constexpr std::int64_t kLeastSpan = 1024;

  Plan(const Job<float, Host>& job, const Tokens& given)
      : Job(job),
        tokens(given),
        dim(problem.dim),
        feature(features),
        value(problem.value_dim),
        span(form == approx::Form::Chunked ? round_up(kLeastSpan, chunk) : kPositionLimit),
        reads_ends(!is_causal || form == approx::Form::Recurrent) {
    if (projection == nullptr) return;
    directions = Tensor<float>({dim.used, feature.stride}, Uninitialised{});
    for (std::int64_t c = 0; c < dim.used; ++c) {
      float* const row = directions.view().at(c);
      std::copy_n(projection + c * features, features, row);
      std::fill(row + features, row + feature.padded, row[0]);  // which leaves the largest as it is
    }
  }

  /// Writes the features of `count` tokens, whose rotated rows `read(i, to)` gives. Performer's go through
  /// `plain`, and have `levels`; see `FindLevel`.
  template <class Read>
  void make_features(std::int64_t count, const Read& read, double factor, float* plain, float* rows,
                     float* levels) const {
    const bool projects = map == FeatureMap::Favor;
    for (std::int64_t i = 0; i < count; ++i) {
      float* const row = projects ? plain + i * dim.stride : rows + i * feature.stride;
      read(i, row);
      dim.clear_padding(row);
    }
    if (projects) {
      exponentiate(count, static_cast<float>(factor), plain, rows, levels);
    } else if (map == FeatureMap::Elu || factor != 1) {
      map_in_place(count, static_cast<float>(factor), rows);
    }
  }

  const Tokens& tokens;
  Width<Kit> dim;
  Width<Kit> feature;
  Width<Kit> value;
  std::int64_t span;
  bool reads_ends;  ///< each query's reach is the end of a chunk, so it reads the state and no key
  Tensor<float> directions;

 private:
  using Vector = typename Kit::Vector;

  void map_in_place(std::int64_t count, float factor, float* rows) const {
    for (float* row = rows; row < rows + count * feature.stride; row += feature.stride) {
      for (std::int64_t f = 0; f < feature.padded; f += Kit::kWidth) {
        const Vector x = Kit::load(row + f) * factor;
        Kit::store(row + f, map == FeatureMap::Identity ? x : (x > 0 ? x + 1 : Kit::exp(x)));
      }
      feature.clear_padding(row);
    }
  }

  void exponentiate(std::int64_t count, float factor, float* plain, float* rows, float* levels) const {
    for (std::int64_t i = 0; i < count; ++i) {
      Vector squares{};
      for (float* at = plain + i * dim.stride; at < plain + i * dim.stride + dim.padded; at += Kit::kWidth) {
        const Vector x = Kit::load(at) * factor;
        Kit::store(at, x);
        squares = Kit::fma(x, x, squares);
      }
      levels[i] = -Kit::sum(squares) / 2;
    }
    Kit::multiply({count, feature.padded, dim.used, plain, dim.stride, 1, directions.data(), feature.stride,
                   rows, feature.stride});
    for (std::int64_t i = 0; i < count; ++i) {
      float* const row = rows + i * feature.stride;
      Vector tops = Kit::load(row);
      for (std::int64_t f = Kit::kWidth; f < feature.padded; f += Kit::kWidth)
        tops = Kit::max(Kit::load(row + f), tops);
      const float top = Kit::largest(tops);
      for (std::int64_t f = 0; f < feature.padded; f += Kit::kWidth)
        Kit::store(row + f, Kit::exp(Kit::load(row + f) - top));
      feature.clear_padding(row);
      levels[i] += top;
    }
  }
};

}  // namespace attn::detail::recurrence
