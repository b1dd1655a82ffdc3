#pragma once

#include "attn/score/soft_cap.hpp"
