#pragma once

#include "attn/approx/additive.hpp"
#include "attn/approx/attend.hpp"
#include "attn/approx/cross_modal.hpp"
#include "attn/approx/hard.hpp"
#include "attn/approx/hierarchical.hpp"
#include "attn/approx/linear.hpp"
#include "attn/approx/linformer.hpp"
#include "attn/approx/performer.hpp"
#include "attn/approx/retention.hpp"
#include "attn/approx/routing.hpp"
#include "attn/approx/running_attend.hpp"
#include "attn/approx/top_k.hpp"
