#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "approx_command.hpp"
#include "attn/lab/layer_inputs.hpp"

/// One method at one setting.
struct Trial {
  std::string method;  ///< "exact", or one of `ApproxFlags`
  std::string mask;    ///< "window", which is the layer's own; "causal"; or "none"
  std::int64_t setting = 0;
};

struct TrialResult {
  double error = 0;  ///< relative L2 over all heads and tokens, against exact attention under the same mask
  double ms = std::numeric_limits<double>::infinity();
};

/// Runs the trials on one layer. The exact trial of each mask must come before the others of that mask.
std::vector<TrialResult> run_trials(int threads, const attn::lab::LayerInputs<>& inputs,
                                    const std::vector<Trial>& trials, const ApproxFlags& flags);
