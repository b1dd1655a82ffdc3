// Error: for the pair's index, take an attn::position::RopePair
#include "attn/position/rope.hpp"

const attn::position::Rope rope{{.dim = 8}, [](int pair) { return 1.0 / (pair + 1); }};
