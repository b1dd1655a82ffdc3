#pragma once

// Policies, operations, caches and layers, without a backend. Programs include attn.hpp or cuda.hpp.

#include "attn/cache/all.hpp"
#include "attn/core/math.hpp"
#include "attn/core/spec.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/heads/all.hpp"
#include "attn/layer/attention.hpp"
#include "attn/layer/blend.hpp"
#include "attn/mask/all.hpp"
#include "attn/ops/add_positions.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/backward.hpp"
#include "attn/ops/encode.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/ops/merge.hpp"
#include "attn/ops/move_keys.hpp"
#include "attn/ops/weights.hpp"
#include "attn/position/all.hpp"
#include "attn/score/all.hpp"
#include "attn/select/all.hpp"
