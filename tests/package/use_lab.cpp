// Calls into each dependency of attn::lab, so that one missing from the target fails to compile or link.

#define PCRE2_CODE_UNIT_WIDTH 8
#include <curl/curl.h>
#include <pcre2.h>

#include <attn/lab/table.hpp>
#include <cstdint>
#include <nlohmann/json.hpp>

int main() {
  std::uint32_t has_unicode = 0;
  pcre2_config(PCRE2_CONFIG_UNICODE, &has_unicode);
  const bool has_tls = (curl_version_info(CURLVERSION_NOW)->features & CURL_VERSION_SSL) != 0;
  const attn::lab::Table table({nlohmann::json(42).dump()});
  return has_unicode == 1 && has_tls && table.text() == "42\n--\n" ? 0 : 1;
}
