// CacheBlend in the library. The parts share one unit, and so their kernels.
#include "blend/exactness.hpp"
#include "blend/known_values.hpp"
#include "blend/refusals.hpp"
#include "blend/selection.hpp"
