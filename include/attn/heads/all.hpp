#pragma once

#include "attn/heads/grouped.hpp"
