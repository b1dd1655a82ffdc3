#pragma once

#include "attn/analysis/ablation.hpp"
#include "attn/analysis/compare.hpp"
#include "attn/analysis/measure.hpp"
