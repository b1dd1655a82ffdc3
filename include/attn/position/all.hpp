#pragma once

#include "attn/position/alibi.hpp"
#include "attn/position/learned.hpp"
#include "attn/position/llama3.hpp"
#include "attn/position/rope.hpp"
