#pragma once

// The eviction experiments, and their tables, files and pictures. They take a `Contest`, so they compile no
// backend.

#include "attn/lab/sweep/examples.hpp"
#include "attn/lab/sweep/kept_tokens.hpp"
#include "attn/lab/sweep/model_digest.hpp"
#include "attn/lab/sweep/passkey.hpp"
#include "attn/lab/sweep/question_report.hpp"
#include "attn/lab/sweep/text_report.hpp"
