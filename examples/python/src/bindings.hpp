#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "arrays.hpp"
#include "attn/ops/options.hpp"
#include "attn/python/handle.hpp"
#include "compiled.hpp"

namespace attn::python::detail {

using Handle = nb::capsule;
using MaybeHandle = std::optional<Handle>;
using Integers = std::vector<std::int64_t>;

/// Where and how one operation runs. It borrows tables that the Python layer keeps alive.
struct Settings {
  Compiled backend;
  Options<Host> options;
};

using TrainingSpec = DropoutSpec<AnySpec>;

void bind_masks(nb::module_& m);
void bind_positions(nb::module_& m);
void bind_spec(nb::module_& m);
void bind_attention(nb::module_& m);
void bind_selection(nb::module_& m);

}  // namespace attn::python::detail
