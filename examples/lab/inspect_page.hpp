#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "attn/analysis/request.hpp"
#include "attn/lab/tokenizer.hpp"
#include "console.hpp"
#include "empty_page.hpp"

/// Packs a text and its heat maps as page/report.js reads them, and puts a report into the page.
class InspectPage {
 public:
  InspectPage(const attn::lab::Tokenizer& tokenizer, std::span<const std::int32_t> ids, std::int64_t cells)
      : tokens_(std::ssize(ids)), cells_(std::min(cells, tokens_)) {
    // Tokens go as bytes, which need not be UTF-8 and so cannot be JSON's strings.
    std::string bytes;
    for (std::int64_t cell = 0; cell <= cells_; ++cell) {
      packed_["cell_starts"].push_back(start(cell));
      packed_["cell_bytes"].push_back(bytes.size());
      for (std::int64_t token = start(cell); cell < cells_ && token < start(cell + 1); ++token)
        bytes += token_bytes(tokenizer, ids, static_cast<std::size_t>(token));
    }
    packed_["bytes"] = base64(bytes);
    packed_["least_weight"] = kLeastWeight;
  }

  attn::analysis::HeatMap heat_map() const { return {.rows = cells_, .columns = cells_}; }

  /// Takes a layer's mean-pooled maps, [1, heads, cells, cells]. All above the diagonal is hidden.
  void add_maps(const attn::Tensor<float>& maps) {
    for (std::int64_t head = 0; head < maps.extent(1); ++head) {
      std::string codes;
      for (std::int64_t row = 0; row < cells_; ++row) {
        for (std::int64_t column = 0; column <= row; ++column)
          codes +=
              code_of(maps(0, head, row, column) * static_cast<double>(start(column + 1) - start(column)));
      }
      packed_["maps"].push_back(base64(codes));
    }
  }

  std::string html(Json report) const {
    constexpr std::string_view kBeforeReport = R"(type="application/json">)";
    const std::size_t at = kEmptyPage.find(kBeforeReport) + kBeforeReport.size();
    report["page"] = packed_;
    std::string page(kEmptyPage.substr(0, at));
    // Within a script element, only a "<" can begin an end tag or a comment.
    for (const char byte : report.dump(-1, ' ', true, Json::error_handler_t::replace)) {
      if (byte == '<') {
        page += "\\u003c";
      } else {
        page += byte;
      }
    }
    return page.append(kEmptyPage.substr(at));
  }

 private:
  static constexpr double kLeastWeight = 1e-5;

  std::int64_t start(std::int64_t cell) const { return attn::analysis::cell_start(cell, cells_, tokens_); }

  /// Decoded after the token before it, since some tokenizers drop a text's first space.
  static std::string token_bytes(const attn::lab::Tokenizer& tokenizer, std::span<const std::int32_t> ids,
                                 std::size_t token) {
    if (token == 0) return tokenizer.decode(ids.first(1));
    const auto pair = ids.subspan(token - 1, 2);
    return tokenizer.decode(pair).substr(tokenizer.decode(pair.first(1)).size());
  }

  /// 1 to 255 for the least weight to 1, in even ratios of 4.6%; 0 for less.
  static char code_of(double weight) {
    if (weight < kLeastWeight) return 0;
    return static_cast<char>(
        std::lround(255 - 254 * std::log(std::min(weight, 1.0)) / std::log(kLeastWeight)));
  }

  /// Without padding, which `atob` does not need.
  static std::string base64(std::string_view bytes) {
    constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    std::string text;
    std::uint32_t bits = 0;
    std::uint32_t waiting = 0;
    for (const char byte : bytes) {
      bits = bits << 8U | static_cast<unsigned char>(byte);
      for (waiting += 8; waiting >= 6; waiting -= 6) text += kDigits[bits >> (waiting - 6) & 63U];
    }
    if (waiting > 0) text += kDigits[bits << (6 - waiting) & 63U];
    return text;
  }

  std::int64_t tokens_;
  std::int64_t cells_;
  Json packed_;
};
