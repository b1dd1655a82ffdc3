#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "attn/ops/add_positions.hpp"
#include "attn/ops/encode.hpp"
#include "attn/position/all.hpp"
#include "bindings.hpp"

namespace attn::python::detail {
namespace {

using position::Coordinates;
using position::Rope;
using position::RopeOptions;
using Reals = std::vector<double>;
using Scaling = std::function<Rope(const RopeOptions&)>;

template <class S>
Handle scaling_handle(const S& scaling) {
  return to_handle(Scaling([scaling](const RopeOptions& options) { return Rope(options, scaling); }));
}

template <class R>
Handle rotation_handle(const R& rotation) {
  return to_handle(AnyRotation::of(rotation));
}

void bind_scalings(nb::module_& m) {
  using std::int64_t;
  m.def("linear", [](double factor) { return scaling_handle(position::Linear{factor}); });
  m.def("ntk", [](double factor) { return scaling_handle(position::Ntk{factor}); });
  m.def("dynamic_ntk", [](double factor, int64_t trained) {
    return scaling_handle(position::DynamicNtk{factor, trained});
  });
  m.def("yarn", [](double factor, int64_t trained, double fast, double slow, bool truncate, double mscale,
                   double all_dim) {
    return scaling_handle(position::Yarn{factor, trained, fast, slow, truncate, mscale, all_dim});
  });
  m.def("llama3", [](double factor, double low, double high, int64_t trained) {
    return scaling_handle(position::Llama3{factor, low, high, trained});
  });
  m.def("long_rope",
        [](const Reals& short_factors, const Reals& long_factors, double factor, int64_t trained) {
          return scaling_handle(position::LongRope{short_factors, long_factors, factor, trained});
        });
  m.def("proportional", [](double share, double factor) {
    return scaling_handle(position::Proportional{share, factor});
  });
}

void bind_coordinates(nb::module_& m) {
  m.def("coordinates", [](const Array& table, bool text_beyond) {
    using position::Beyond;
    return to_handle(Coordinates(view_of<const double>(table), text_beyond ? Beyond::Text : Beyond::Refuse));
  });
  m.def("grid_table", [](const Integers& sizes) {
    Shape shape;
    for (const std::int64_t size : sizes) shape.push_back(size);
    return to_numpy(Coordinates::grid(shape).table());
  });
  m.def("multimodal_table", [](const std::vector<Integers>& rows) {
    std::vector<position::Segment> segments;
    segments.reserve(rows.size());
    for (const Integers& row : rows) segments.push_back({row.at(0), row.at(1), row.at(2), row.at(3) != 0});
    return to_numpy(Coordinates::multimodal(segments).table());
  });
}

void bind_rotations(nb::module_& m) {
  using std::int64_t;
  m.def("rope_options",
        [](int64_t dim, double base, bool interleaved, std::optional<double> attention_factor) {
          return to_handle(RopeOptions{dim, base, interleaved, attention_factor});
        });
  m.def("scaled_rope", [](const Handle& options, const MaybeHandle& scaling) {
    const auto& given = from_handle<RopeOptions>(options);
    return to_handle(scaling ? from_handle<Scaling>(*scaling)(given) : Rope(given));
  });
  m.def("frequencies", [](const Handle& rope) { return from_handle<Rope>(rope).frequencies(); });
  m.def("no_pe", [] { return to_handle(AnyRotation()); });
  m.def("rope", [](const Handle& rope) { return rotation_handle(from_handle<Rope>(rope)); });
  m.def("grouped_rope", [](const Handle& options, int64_t groups) {
    return rotation_handle(position::GroupedRope(from_handle<RopeOptions>(options), groups));
  });
  m.def("axial_rope", [](const Handle& options, const Handle& coordinates) {
    return rotation_handle(
        position::AxialRope(from_handle<RopeOptions>(options), from_handle<Coordinates>(coordinates)));
  });
  m.def("sectioned_rope", [](const Handle& rope, const Handle& coordinates, int64_t time, int64_t height,
                             int64_t width, bool alternating) {
    return rotation_handle(position::SectionedRope(
        from_handle<Rope>(rope), from_handle<Coordinates>(coordinates), {time, height, width, alternating}));
  });
}

/// Returns `operation(backend, where)`, with the settings' first position or table for the keys.
template <class Operation>
nb::object at_positions(const Handle& settings, const Operation& operation) {
  const auto& on = from_handle<Settings>(settings);
  return to_numpy(without_gil([&] {
    return on.options.k_positions.given() ? operation(on.backend, on.options.k_positions)
                                          : operation(on.backend, on.options.k_start.value_or(0));
  }));
}

nb::object encoded(const Handle& rotation, const Handle& settings, const Array& x) {
  const auto& turn = from_handle<AnyRotation>(rotation);
  return with_element(x, [&]<class T>(T /*element*/) {
    return at_positions(settings, [&](const Compiled& backend, auto where) {
      return encode(backend, turn, view_of<const T>(x), where);
    });
  });
}

/// `make(T{})` gives the encoder.
template <class Make>
nb::object added(const Handle& settings, const Array& x, const Make& make) {
  return with_real(x, [&]<class T>(T element) {
    const auto encoder = make(element);
    return at_positions(settings, [&](const Compiled& backend, auto where) {
      return add_positions(backend, encoder, view_of<const T>(x), where);
    });
  });
}

template <class T>
Tensor<T> copy_of(const MaybeArray& array) {
  return array ? to_host(view_of<const T>(array)) : Tensor<T>();
}

void bind_embeddings(nb::module_& m) {
  m.def("add_sinusoidal", [](const Handle& settings, const Array& x, double base, bool split) {
    return added(settings, x, [&](auto /*element*/) { return position::Sinusoidal{base, split}; });
  });
  m.def("add_learned", [](const Handle& settings, const Array& x, const Array& table, std::int64_t offset) {
    return added(settings, x,
                 [&]<class T>(T /*element*/) { return position::Learned<T>(copy_of<T>(table), offset); });
  });
  m.def("add_cape", [](const Handle& settings, const Array& x, const Array& hidden,
                       const MaybeArray& hidden_bias, const Array& output, const MaybeArray& output_bias) {
    return added(settings, x, [&]<class T>(T /*element*/) {
      return position::Cape<T>({copy_of<T>(hidden), copy_of<T>(hidden_bias)},
                               {copy_of<T>(output), copy_of<T>(output_bias)});
    });
  });
}

}  // namespace

void bind_positions(nb::module_& m) {
  bind_scalings(m);
  bind_coordinates(m);
  bind_rotations(m);
  bind_embeddings(m);
  m.def("encode", encoded);
}

}  // namespace attn::python::detail
