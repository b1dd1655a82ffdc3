#include <cstdint>
#include <utility>
#include <vector>

#include "attn/mask/all.hpp"
#include "bindings.hpp"

namespace attn::python::detail {
namespace {

template <class M>
Handle mask_handle(M given) {
  return to_handle(AnyMask::of(std::move(given)));
}

const AnyMask& mask_in(const Handle& handle) { return from_handle<AnyMask>(handle); }

void bind_patterns(nb::module_& m) {
  using std::int64_t;
  m.def("causal", [] { return mask_handle(mask::Causal{}); });
  m.def("causal_top_left", [] { return mask_handle(mask::CausalTopLeft{}); });
  m.def("window", [](int64_t width) { return mask_handle(mask::Window{width}); });
  m.def("two_sided_window", [](int64_t width) { return mask_handle(mask::TwoSidedWindow{width}); });
  m.def("strided", [](int64_t stride) { return mask_handle(mask::Strided{stride}); });
  m.def("fixed_columns", [](int64_t stride) { return mask_handle(mask::FixedColumns{stride}); });
  m.def("dilated", [](int64_t width, int64_t stride) { return mask_handle(mask::Dilated{{width, stride}}); });
  m.def("longformer", [](int64_t width, int64_t stride, const Integers& global) {
    return mask_handle(mask::Longformer{{width, stride, global}});
  });
  m.def("big_bird",
        [](int64_t length, int64_t heads, int64_t block, int64_t random_blocks, std::uint64_t seed) {
          return mask_handle(mask::BigBird{{length, heads, block, random_blocks, seed}});
        });
}

void bind_tables(nb::module_& m) {
  using Rows = std::vector<Integers>;
  m.def("prefix", [](const Integers& lengths) { return mask_handle(mask::Prefix(lengths)); });
  m.def("global_tokens", [](const Integers& positions) { return mask_handle(mask::Global(positions)); });
  m.def("block_sparse", [](const Array& layout, std::int64_t block) {
    return mask_handle(mask::BlockSparse(view_of<const bool>(layout), block));
  });
  m.def("documents_from_lengths",
        [](const Rows& rows) { return mask_handle(mask::Documents::from_lengths(rows)); });
  m.def("documents_from_ids", [](const Rows& rows) { return mask_handle(mask::Documents::from_ids(rows)); });
  m.def("padding_right", [](const Rows& rows) { return mask_handle(mask::Padding::right(rows)); });
  m.def("padding_left", [](const Rows& rows, std::int64_t padded_length) {
    return mask_handle(mask::Padding::left(rows, padded_length));
  });
  m.def("padding_from_table", [](const Rows& rows) { return mask_handle(mask::Padding::from_table(rows)); });
  m.def("explicit",
        [](const Array& table) { return mask_handle(mask::Explicit(view_of<const bool>(table))); });
}

}  // namespace

void bind_masks(nb::module_& m) {
  bind_patterns(m);
  bind_tables(m);
  m.def("both",
        [](const Handle& a, const Handle& b) { return mask_handle(mask::all_of(mask_in(a), mask_in(b))); });
  m.def("either",
        [](const Handle& a, const Handle& b) { return mask_handle(mask::any_of(mask_in(a), mask_in(b))); });
  m.def("negate", [](const Handle& inner) { return mask_handle(mask::negate(mask_in(inner))); });
}

}  // namespace attn::python::detail
