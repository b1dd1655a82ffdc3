#pragma once

#include "attn/analysis/measure.hpp"
