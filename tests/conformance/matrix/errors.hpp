#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "conformance/matrix/cases.hpp"
#include "support/tensors.hpp"

namespace matrix {

/// The largest relative L2 error of any step, so that one decoded token cannot hide behind a prompt.
inline double worst_error(const attn::Tensor<double>& got, const attn::Tensor<double>& exact,
                          std::span<const Step> steps = kSteps) {
  double worst = 0;
  for (const Step step : steps) {
    const auto a = elements(got.view().slice(1, step.first, step.tokens()));
    const auto b = elements(exact.view().slice(1, step.first, step.tokens()));
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < a.size(); ++i) {
      error += (a[i] - b[i]) * (a[i] - b[i]);
      size += b[i] * b[i];
    }
    if (error != 0) worst = std::isnan(error) ? kInf : std::max(worst, std::sqrt(error / size));
  }
  return worst;
}

/// A layer rounds to its element type up to ten times in a row, and in float its sums round as well.
inline double allowed_error(Element element) {
  if (element == Element::Float) return 16 * 0x1p-24;
  return 4 * (element == Element::Bf16 ? 0x1p-8 : 0x1p-11);
}

}  // namespace matrix
