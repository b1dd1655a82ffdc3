#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/chunk_store/format.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/safetensors_header.hpp"

namespace fuzz {

/// A file's JSON and, in the safetensors layout, the tensors after it.
struct Parts {
  std::string_view json;
  std::string_view tensors = {};
  bool has_length = false;

  static Parts of(std::string_view file) {
    std::uint64_t length = 0;
    if (file.size() < sizeof length) return {file};
    std::memcpy(&length, file.data(), sizeof length);
    if (length > file.size() - sizeof length) return {file};
    return {file.substr(sizeof length, length), file.substr(sizeof length + length), true};
  }

  /// The file with other JSON. Its length and a chunk's checksum are right, or nothing behind them would run.
  std::string with(const std::string& other) const {
    namespace detail = attn::lab::detail;
    if (!has_length) return other;
    std::string head = detail::little_endian<std::uint64_t>(other.size()) + other;
    constexpr std::string_view kLabel = R"("checksum":")";
    const std::size_t label = head.find(kLabel);
    if (label != std::string::npos && label + kLabel.size() + detail::kChecksumDigits <= head.size()) {
      const std::size_t place = label + kLabel.size();
      head.replace(place, detail::kChecksumDigits, detail::header_checksum(head, place));
    }
    return head.append(tensors);
  }
};

/// Changes one value of a document, since most changes to its bytes only break the syntax.
class JsonMutator {
 public:
  using Json = nlohmann::json;
  using MutateBytes = std::string (*)(std::string);

  /// It grafts members from the seeds.
  JsonMutator(const std::vector<std::string>& seeds, MutateBytes mutate_bytes) : mutate_bytes_(mutate_bytes) {
    for (const std::string& seed : seeds) donors_.push_back(Json::parse(Parts::of(seed).json));
  }

  /// Empty if the file holds no JSON.
  std::string operator()(std::string_view file, unsigned seed) {
    random_.seed(seed);
    const Parts parts = Parts::of(file);
    Json document = Json::parse(parts.json, nullptr, false);
    if (document.is_discarded()) return "";
    change(document, donors_[below(donors_.size())]);
    return parts.with(document.dump(-1, ' ', false, Json::error_handler_t::replace));
  }

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  template <class Container>
  auto any_of(Container& values) {
    return std::next(values.begin(), static_cast<std::ptrdiff_t>(below(values.size())));
  }

  /// Walks down at random, so that a vocabulary gets no more changes than any small member. `donor` is the
  /// same place in a seed, as far as that has one.
  void change(Json& value, const Json& donor) {
    const bool has_members = value.is_structured() && !value.empty();
    if (has_members && below(4) > 0) {
      const auto member = any_of(value);
      const bool is_shared = value.is_object() && donor.contains(member.key());
      return change(*member, is_shared ? donor[member.key()] : donor);
    }
    const std::size_t kind = below(4);
    if (has_members && kind == 0) {
      value.erase(any_of(value));
    } else if (has_members && value.is_array() && kind == 1) {
      value.push_back(Json(*any_of(value)));
    } else if (value.is_object() && donor.is_object() && !donor.empty()) {
      const auto member = any_of(donor);
      value[kind == 1 ? mutate_bytes_(member.key()) : member.key()] = *member;
    } else if (value.is_string() && kind < 2) {
      value = mutate_bytes_(value.get<std::string>());
    } else {
      value = kind == 2 ? donor : *any_of(edges_);
    }
  }

  MutateBytes mutate_bytes_;
  std::minstd_rand random_;
  std::vector<Json> donors_;
  Json edges_ = Json::parse(R"([null, true, false, "", " ", "\n", "\u0000", "..", "-1", "9223372036854775807",
    [], {}, [[]], [0], [null], [0, 4611686018427387904], [1, 1, 1, 1, 1, 1, 1, 1, 1], -1, 0, 1, 2, 3, 255, 4096,
    1048576, 2147483647, 2147483648, 9223372036854775807, 18446744073709551615, -9223372036854775808,
    -0.0, 0.5, 0.9999999999999999, 1.0000000000000002, 5e-324, 1e-300, 1e19, 1e308, -1e308])");
};

}  // namespace fuzz
