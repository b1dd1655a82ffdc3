// `Cuda` as the conformance suite's subject.
#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"

inline attn::Cuda subject_backend() { return test_backend(); }
#include "conformance/subject_on.hpp"
