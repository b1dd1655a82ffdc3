// `Cuda` as the matrix's subject.
#include "attn/cuda.hpp"
#include "conformance/matrix/layers.hpp"
#include "cuda/test_stream.hpp"

attn::Tensor<double> matrix::run_subject(const Case& chosen) { return run_on(test_backend(), chosen); }
