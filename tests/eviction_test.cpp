// Selection's tests, by subject. They are one translation unit, so that its kernels compile once.
#include "eviction/budgets.hpp"
#include "eviction/cache.hpp"
#include "eviction/evidence.hpp"
#include "eviction/fast_gen.hpp"
#include "eviction/schedules.hpp"
#include "eviction/scorers.hpp"
