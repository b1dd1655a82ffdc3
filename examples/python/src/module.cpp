#include <exception>
#include <string>

#include "bindings.hpp"

NB_MODULE(_core, m) {
  namespace python = attn::python::detail;
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const attn::Error& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
  });
  m.attr("version") = ATTN_PYTHON_VERSION;
  m.attr("isa") = std::string(attn::Cpu::isa()).c_str();
  python::bind_masks(m);
  python::bind_positions(m);
  python::bind_spec(m);
  python::bind_attention(m);
  python::bind_selection(m);
}
