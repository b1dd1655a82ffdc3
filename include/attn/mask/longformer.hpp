#pragma once

#include <cstdint>
#include <vector>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/combine.hpp"
#include "attn/mask/dilated.hpp"
#include "attn/mask/global.hpp"

namespace attn {

namespace detail {

/// What `|` makes, which the CPU takes apart.
using LongformerView = mask::Not<mask::Both<mask::Not<DilatedWindow>, mask::Not<GlobalView>>>;

}  // namespace detail

namespace mask {

struct LongformerOptions {
  std::int64_t width = 0;                 ///< keys seen on one side, the query's own included
  std::int64_t stride = 1;                ///< above 1 dilates the window
  std::vector<std::int64_t> global = {};  ///< the positions of the global tokens
};

/// A two-sided window, and a few global tokens.
///
/// Formula: `Dilated{{width, stride}} | Global{global}`.
///
/// Paper: Beltagy et al., "Longformer: The Long-Document Transformer", 2020, arXiv:2004.05150.
///
/// Pitfall: `width` is transformers' `attention_window` / 2 + 1. The pretrained model also has separate
/// projections for its global queries, which a mask cannot give.
class Longformer {
 public:
  ATTN_DETAIL_ON_USE
  explicit Longformer(const LongformerOptions& options)
      : window_(detail::dilated_window(kName, options.width, options.stride)),
        global_(kName, {detail::global_runs(kName, options.global)}) {}

  ATTN_HD bool operator()(Site site) const { return view()(site); }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return view().classify(tile); }

  template <class Backend>
  detail::LongformerView bind(const Backend& backend, const Problem& problem) const {
    return detail::LongformerView{{{window_}, {global_.bind(backend, problem)}}};
  }

 private:
  static constexpr const char* kName = "mask::Longformer";

  ATTN_HD detail::LongformerView view() const {
    return detail::LongformerView{{{window_}, {global_.host_view()}}};
  }

  detail::DilatedWindow window_;
  detail::RunMask<detail::GlobalView> global_;
};

}  // namespace mask
}  // namespace attn
