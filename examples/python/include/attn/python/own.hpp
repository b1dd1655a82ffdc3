#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "attn/core/spec.hpp"
#include "attn/python/any_mask.hpp"
#include "attn/python/any_modifier.hpp"
#include "attn/python/handle.hpp"

// For a nanobind module of your own. Only the policy's loops are compiled there; the kernels are the
// package's.

namespace attn::python {

/// An `attn.mask.Mask` that holds this one.
template <class M>
nanobind::object to_mask(M mask) {
  attn::detail::diagnose_mask<M>();
  return nanobind::module_::import_("attn.mask")
      .attr("_Own")(detail::to_handle(detail::AnyMask::of(std::move(mask))));
}

/// An `attn.score.Modifier` that holds this one. It must be a template on the score's type, or have a
/// `derivative`.
template <class M>
nanobind::object to_modifier(M modifier) {
  attn::detail::diagnose_modifier<M>();
  return nanobind::module_::import_("attn.score")
      .attr("_Own")(detail::to_handle(detail::AnyModifier::of(std::move(modifier))),
                    attn::detail::kHidesKeys<M>, attn::detail::kRevealsKeys<M>);
}

}  // namespace attn::python
