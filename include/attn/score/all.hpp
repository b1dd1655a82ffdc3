#pragma once

#include "attn/score/bias.hpp"
#include "attn/score/sinks.hpp"
#include "attn/score/soft_cap.hpp"
#include "attn/score/temperature.hpp"
