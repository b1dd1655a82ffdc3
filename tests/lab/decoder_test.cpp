// The decoder's tests, by subject. They are one translation unit, so that the decoder compiles once. `Cuda`
// is emulated here.
#include "decoder/blend.hpp"
#include "decoder/comparison.hpp"
#include "decoder/contest.hpp"
#include "decoder/families.hpp"
#include "decoder/layer_inputs.hpp"
#include "decoder/policies.hpp"
#include "decoder/schedule.hpp"
#include "decoder/threads.hpp"
