#pragma once

#include "attn/mask/causal.hpp"
#include "attn/mask/combine.hpp"
#include "attn/mask/window.hpp"
