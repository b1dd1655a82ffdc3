#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>

#include "attn/approx/additive.hpp"
#include "support/sparse_cases.hpp"

namespace sparse {

template <class B>
void check_additive(const B& backend, const Inputs& in) {
  const std::int64_t dim = in.q.extent(3);
  const auto of_query = noise({19, dim}, 4, 0.2F);
  const auto of_key = noise({19, dim}, 5, 0.2F);
  const auto bias = noise({19}, 6);
  const auto score = noise({19}, 7, 0.5F);
  const approx::Additive<float, typename B::Space> method{
      {attn::to(backend, of_query)},
      {attn::to(backend, of_key), attn::to(backend, bias)},
      attn::to(backend, score)};
  std::vector<plain_sparse::Numbers> keys;
  in.check(in.attend(backend, method), [&](plain_sparse::Row row) {
    if (row.site.q_index == 0) keys.clear();
    const plain_sparse::Numbers query = plain_sparse::affine(of_query, {}, row.query);
    const double slope = std::exp2(-2.0 * (row.site.head + 1));
    for (std::size_t key = 0; key < row.keys.size(); ++key) {
      if (row.site.q_index == 0) keys.push_back(plain_sparse::affine(of_key, bias, row.keys[key]));
      double sum = 0;
      for (std::size_t i = 0; i < query.size(); ++i) sum += score(i) * std::tanh(query[i] + keys[key][i]);
      row.site.k_index = static_cast<std::int32_t>(key);
      row.site.k_pos = row.positions[key];
      const double logit =
          5 * std::tanh(sum / 5) + Tilt{}(0, row.site) - slope * std::abs(row.site.q_pos - row.site.k_pos);
      row.weights[key] = in.recipe.mask(row.site) ? std::exp(logit) : 0;
    }
    row.sink = in.recipe.sink ? std::exp(*in.recipe.sink - row.site.head) : 0;
    plain_sparse::Answer answer;
    plain_sparse::add_softmax(
        row, [](std::size_t /*key*/) { return true; }, 1, answer);
    return answer;
  });
}

}  // namespace sparse
