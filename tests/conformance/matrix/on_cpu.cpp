// `Cpu` as the matrix's subject.
#include "attn/cpu/cpu.hpp"
#include "conformance/matrix/layers.hpp"

attn::Tensor<double> matrix::run_subject(const Case& chosen) { return run_on(attn::Cpu{}, chosen); }
