#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <variant>

#include "attn/position/all.hpp"

namespace attn::lab {

/// The library's scalings; `std::monostate` is none. A file gives static NTK as a larger base.
using RopeScaling =
    std::variant<std::monostate, position::Linear, position::Ntk, position::DynamicNtk, position::Yarn,
                 position::Llama3, position::LongRope, position::Proportional>;

/// One layer's rotary encoding.
struct RopeConfig {
  position::RopeOptions options;
  RopeScaling scaling = {};
  std::int64_t trained_length = 0;                  ///< before any scaling; 0 if the file gives none
  std::optional<position::Sections> sections = {};  ///< given if images and video have three coordinates
  bool axial = false;                               ///< true if all tokens have two coordinates
  /// The layer's sliding window, in the types where all layers with one rotation may slide: Gemma 3 and 4,
  /// Mistral, Mixtral and Phi-3.
  std::optional<std::int32_t> window = {};

  /// The rotation of text, to which sections make no difference.
  position::Rope rope() const {
    if (axial) {
      attn::detail::fail<ArgumentError>("RopeConfig::rope: the type is axial; expected a call of axial_rope");
    }
    const auto scaled = [this]<class Method>(const Method& method) {
      if constexpr (std::same_as<Method, std::monostate>) {
        return position::Rope(options);
      } else {
        return position::Rope(options, method);
      }
    };
    return std::visit(scaled, scaling);
  }

  /// The rotation of tokens at these coordinates, for a model that has sections.
  position::SectionedRope sectioned_rope(const position::Coordinates& coordinates) const {
    if (!sections) {
      attn::detail::fail<ArgumentError>(
          "RopeConfig::sectioned_rope: there are no sections; expected a call of ",
          axial ? "axial_rope" : "rope");
    }
    return {rope(), coordinates, *sections};
  }

  /// The rotation of patches at these rows and columns, for an axial model.
  position::AxialRope axial_rope(const position::Coordinates& coordinates) const {
    if (!axial) {
      attn::detail::fail<ArgumentError>(
          "RopeConfig::axial_rope: the type is not axial; expected a call of rope");
    }
    if (coordinates.axes() != 2) {
      attn::detail::fail<ShapeError>("RopeConfig::axial_rope: the coordinates have ", coordinates.axes(),
                                     " axes; expected 2");
    }
    return {options, coordinates};
  }
};

}  // namespace attn::lab
