#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/plot/svg.hpp"
#include "attn/lab/sweep/entries.hpp"
#include "attn/lab/sweep/question.hpp"

namespace attn::lab {

/// Which tokens of one text each method kept.
struct KeptTokens {
  struct Method {
    std::string name;
    Tensor<float> share;  ///< [layers, tokens]: the share of the layer's KV heads that hold the token
  };

  std::int64_t tokens = 0;
  std::vector<Method> methods = {};
  std::optional<TokenSpan> marked = {};  ///< outlined in the picture, as a passkey is
};

/// Prefills `ids`, and evicts once with each method. The seeded ones draw as for `sample` of a sweep.
inline KeptTokens kept_tokens(const Contest& contest, Ids ids, double keep, std::uint64_t seed = 0,
                              std::int64_t sample = 0) {
  const std::vector<detail::Entry> entries = detail::entries_of(contest, {keep});
  detail::check_budgets(contest, entries, std::ssize(ids), "");
  const ModelConfig& config = contest.config();
  const auto prefilled = contest.prefill(ids);
  KeptTokens kept{std::ssize(ids)};
  for (const detail::Entry& entry : entries) {
    if (!entry.method) continue;
    const auto reading = entry.reading(*prefilled, detail::sample_seed(seed, sample));
    Tensor<float> share({config.layers, kept.tokens});
    for (std::int64_t layer = 0; layer < config.layers; ++layer) {
      for (std::int64_t head = 0; head < config.kv_heads; ++head) {
        for (const std::int32_t position : reading->kept(layer, head)) share(layer, position) += 1;
      }
    }
    for (float& heads : share) heads /= static_cast<float>(config.kv_heads);
    kept.methods.push_back({entry.name, std::move(share)});
  }
  return kept;
}

namespace detail {

/// Draws a block for each method, with positions across and layers down.
class KeptPicture {
 public:
  explicit KeptPicture(const KeptTokens& kept) : kept_(kept), columns_(std::min(kept.tokens, kMostColumns)) {
    for (const KeptTokens::Method& method : kept.methods) {
      left_ = std::max(left_, 28 + std::ceil(svg::text_width(method.name, svg::kFont)));
    }
  }

  std::string document(std::string_view title) const {
    std::string body = svg::heading(16, title) + legend();
    double top = 76;
    for (const KeptTokens::Method& method : kept_.methods) {
      body += block(method, top);
      top += kBlockHeight + kGap;
    }
    const double width =
        std::max(left_ + kWidth + 28, 32 + std::ceil(svg::text_width(title, svg::kTitleFont)));
    return svg::document(width, top + 52, title, body + axis(top - kGap));
  }

 private:
  // A longer text shares columns, which bounds the file's size.
  static constexpr std::int64_t kMostColumns = 256;
  static constexpr double kWidth = 768;
  static constexpr double kBlockHeight = 60;
  static constexpr double kGap = 10;
  static constexpr std::string_view kMarkColour = "#D55E00";
  static constexpr std::array<std::string_view, 5> kShades = {"#FFFFFF", "#C6DBEF", "#6BAED6", "#2171B5",
                                                              "#08306B"};

  double x_at(std::int64_t position) const {
    return left_ + kWidth * static_cast<double>(position) / static_cast<double>(kept_.tokens);
  }

  /// Only none and all get the outer shades, so a lone survivor shows, and so does a lone loss.
  std::size_t shade(const Tensor<float>& share, std::int64_t layer, std::int64_t column) const {
    const std::int64_t first = column * kept_.tokens / columns_;
    const std::int64_t end = (column + 1) * kept_.tokens / columns_;
    double sum = 0;
    for (std::int64_t position = first; position < end; ++position) sum += share(layer, position);
    const double held = sum / static_cast<double>(end - first);
    return held >= 1 ? 4 : static_cast<std::size_t>(std::ceil(3 * held - 1e-6));
  }

  /// A path for each shade, in units of cells. Each run of cells is a stroke one unit wide.
  std::string cells(const Tensor<float>& share) const {
    std::array<std::string, kShades.size()> paths;
    for (std::int64_t layer = 0; layer < share.extent(0); ++layer) {
      std::array<std::optional<std::int64_t>, kShades.size()> pens;
      for (std::int64_t first = 0, end = 0; first < columns_; first = end) {
        const std::size_t run = shade(share, layer, first);
        while (end < columns_ && shade(share, layer, end) == run) ++end;
        paths[run] += pens[run] ? join("m", first - *pens[run], ",0") : join("M", first, ",", layer, ".5");
        paths[run] += join("h", end - first);
        pens[run] = end;
      }
    }
    std::string markup;
    for (std::size_t run = 1; run < kShades.size(); ++run) {
      if (!paths[run].empty()) markup += svg::element("path", {{"stroke", kShades[run]}, {"d", paths[run]}});
    }
    return markup;
  }

  static std::string box(double x, double y, double width, double height, std::string_view fill,
                         std::string_view stroke) {
    return svg::element(
        "rect",
        {{"x", x}, {"y", y}, {"width", width}, {"height", height}, {"fill", fill}, {"stroke", stroke}});
  }

  std::string block(const KeptTokens::Method& method, double top) const {
    const std::string transform = join("translate(", svg::pair(left_, top), ") scale(",
                                       svg::pair(kWidth / static_cast<double>(columns_),
                                                 kBlockHeight / static_cast<double>(method.share.extent(0))),
                                       ")");
    double held = 0;
    for (const float share : method.share) held += share;
    const std::string percent = svg::number(100 * held / static_cast<double>(method.share.size()), 3) + "%";
    std::string markup =
        svg::element("g", {{"transform", transform}, {"fill", "none"}, {"shape-rendering", "crispEdges"}},
                     cells(method.share));
    markup += box(left_, top, kWidth, kBlockHeight, "none", "#999999");
    if (const auto marked = kept_.marked) {
      const double x = x_at(marked->first);
      markup +=
          box(x, top - 2, x_at(marked->first + marked->count) - x, kBlockHeight + 4, "none", kMarkColour);
    }
    return markup + svg::text(left_ - 10, top + 26, "end", method.name) +
           svg::text(left_ - 10, top + 44, "end", percent);
  }

  std::string legend() const {
    constexpr std::array<std::string_view, kShades.size()> kNames = {"none", "to 1/3", "to 2/3", "more",
                                                                     "all"};
    std::string markup = svg::text(left_, 62, "start", "Share held, over KV heads:");
    double x = left_ + 190;
    for (std::size_t run = 0; run < kShades.size(); ++run, x += 80) {
      markup += box(x, 51, 13, 13, kShades[run], "#999999") + svg::text(x + 19, 62, "start", kNames[run]);
    }
    if (kept_.marked)
      markup += box(x, 51, 13, 13, "none", kMarkColour) + svg::text(x + 19, 62, "start", "the key");
    return markup;
  }

  std::string axis(double y) const {
    std::string ticks;
    std::string labels;
    const auto step =
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(kept_.tokens + 7) / 8));
    for (std::int64_t position = 0; position <= kept_.tokens; position += step) {
      ticks += join("M", svg::pair(x_at(position), y), "v5");
      labels += svg::text(x_at(position), y + 20, "middle", std::to_string(position));
    }
    return svg::element("path", {{"d", ticks}, {"stroke", "#555555"}}) + labels +
           svg::text(left_ + kWidth / 2, y + 44, "middle",
                     "Position (tokens). In each block, layer 0 is at the top.");
  }

  const KeptTokens& kept_;
  std::int64_t columns_;
  double left_ = 72;
};

}  // namespace detail

inline std::string to_svg(const KeptTokens& kept, std::string_view title = "Tokens kept") {
  if (kept.tokens < 1)
    detail::fail<ArgumentError>("to_svg: the text has ", kept.tokens, " tokens; expected 1 or more");
  return detail::KeptPicture(kept).document(title);
}

}  // namespace attn::lab
