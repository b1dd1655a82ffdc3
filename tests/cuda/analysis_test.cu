#include <doctest/doctest.h>

#include "analysis/compare_cases.hpp"
#include "analysis/measure_cases.hpp"
#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"

namespace analysis_test {

TEST_CASE("measures on the device equal their definitions") {
  analysis_cases::check_worked_measures(test_backend());
  analysis_cases::check_against_matrix(test_backend());
  analysis_cases::check_evicted_cache(test_backend());
  analysis_cases::check_odd_inputs(test_backend());
}

TEST_CASE("comparisons and ablation on the device equal their definitions") {
  analysis_cases::check_worked_comparisons(test_backend());
  analysis_cases::check_two_patterns(test_backend());
  analysis_cases::check_ablation(test_backend());
}

TEST_CASE("a matrix of weights that the device cannot hold is refused with its size") {
  analysis_cases::check_huge_matrix_is_refused(test_backend());
}

}  // namespace analysis_test
