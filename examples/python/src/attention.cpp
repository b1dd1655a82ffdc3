#include "attn/ops/attend.hpp"
#include "attn/ops/backward.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/ops/weights.hpp"
#include "bindings.hpp"

namespace attn::python::detail {
namespace {

void attend_arrays(const Handle& spec, const Handle& settings, const Array& q, const Array& k, const Array& v,
                   const Array& out, const Array& lse) {
  const auto& policies = from_handle<TrainingSpec>(spec);
  const auto& on = from_handle<Settings>(settings);
  const nb::gil_scoped_release released;
  with_element(q, [&]<class T>(T /*element*/) {
    const auto lender = attn::detail::lender(on.backend);
    attn::detail::attend_given(
        on.backend,
        attn::detail::prepare_with_dropout("attend", lender, policies, on.options, view_of<const T>(q),
                                           view_of<const T>(k), view_of<const T>(v)),
        Outputs<T>{view_of<T>(out), view_of<Real<T>>(lse)}, {}, attn::detail::NotPacked{});
  });
}

void backward_arrays(const Handle& spec, const Handle& settings, const Array& q, const Array& k,
                     const Array& v, const Array& out, const Array& lse, const Array& grad_out,
                     const MaybeArray& grad_lse, const Array& grad_q, const Array& grad_k,
                     const Array& grad_v, const MaybeArray& grad_bias, const MaybeArray& grad_t5_table,
                     const MaybeArray& grad_sinks) {
  const auto& policies = from_handle<TrainingSpec>(spec);
  const auto& on = from_handle<Settings>(settings);
  const nb::gil_scoped_release released;
  with_element(q, [&]<class T>(T /*element*/) {
    using R = Real<T>;
    backward_into(on.backend, policies, view_of<const T>(q), view_of<const T>(k), view_of<const T>(v),
                  {view_of<const T>(out), view_of<const R>(lse)},
                  {view_of<const T>(grad_out), view_of<const R>(grad_lse)},
                  {view_of<T>(grad_q), view_of<T>(grad_k), view_of<T>(grad_v), view_of<R>(grad_bias),
                   view_of<R>(grad_t5_table), view_of<R>(grad_sinks)},
                  on.options);
  });
}

nb::object key_mass_of(const Handle& spec, const Handle& settings, const Array& q, const Array& k,
                       const Array& lse) {
  const AnySpec& policies = from_handle<TrainingSpec>(spec).without_dropout();
  const auto& on = from_handle<Settings>(settings);
  return with_element(q, [&]<class T>(T /*element*/) {
    return to_numpy(without_gil([&] {
      return key_mass(on.backend, policies, view_of<const T>(q), view_of<const T>(k),
                      view_of<const Real<T>>(lse), on.options);
    }));
  });
}

nb::object weights_of(const Handle& spec, const Handle& settings, const Array& q, const Array& k) {
  const AnySpec& policies = from_handle<TrainingSpec>(spec).without_dropout();
  const auto& on = from_handle<Settings>(settings);
  return with_real(q, [&]<class T>(T /*element*/) {
    return to_numpy(without_gil(
        [&] { return weights(on.backend, policies, view_of<const T>(q), view_of<const T>(k), on.options); }));
  });
}

}  // namespace

void bind_attention(nb::module_& m) {
  m.def("attend", attend_arrays);
  m.def("backward", backward_arrays);
  m.def("key_mass", key_mass_of);
  m.def("weights", weights_of);
}

}  // namespace attn::python::detail
