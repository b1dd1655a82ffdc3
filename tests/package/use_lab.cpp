// Calls into each dependency of attn::lab, so that one missing from the target fails to compile or link.
// Then it changes a pretrained model, as a program outside the tree would.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <curl/curl.h>
#include <pcre2.h>

#include <attn/lab/compare.hpp>
#include <attn/lab/table.hpp>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <vector>

struct LastFour {
  bool operator()(attn::Site s) const { return s.q_pos - s.k_pos < 4; }
};

// The mask hides nothing from the first four positions.
bool changes_only_the_later_positions() {
  const auto folder = std::filesystem::path(__FILE__).parent_path() / "../fixtures/models/smollm2";
  const attn::lab::Decoder model(attn::Reference{}, folder);
  auto changed = model;
  changed.replace(1, model.spec(1).mask(LastFour{}));
  const std::vector<std::int32_t> ids = {1, 50, 60, 70, 80, 90, 100, 110};
  const auto halves = attn::lab::compare(model, changed, ids, {.bins = 2}).by_position;
  return halves.at(0).kl == 0 && halves.at(1).kl > 1e-3;
}

int main() {
  std::uint32_t has_unicode = 0;
  pcre2_config(PCRE2_CONFIG_UNICODE, &has_unicode);
  const bool has_tls = (curl_version_info(CURLVERSION_NOW)->features & CURL_VERSION_SSL) != 0;
  const attn::lab::Table table({nlohmann::json(42).dump()});
  return has_unicode == 1 && has_tls && table.text() == "42\n--\n" && changes_only_the_later_positions() ? 0
                                                                                                         : 1;
}
