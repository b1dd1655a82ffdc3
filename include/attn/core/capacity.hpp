#pragma once

#include <concepts>
#include <cstdio>

#include "attn/core/error.hpp"
#include "attn/core/math.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/space.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace attn::detail {

/// The number in the first line of a file that matches `format`, or infinity.
inline double number_in(const char* path, const char* format) {
  double number = kInfinity<double>;
  std::FILE* const file = std::fopen(path, "r");
  if (file == nullptr) return number;
  for (char line[256]; std::fgets(line, sizeof line, file) != nullptr;) {
    if (std::sscanf(line, format, &number) == 1) break;
  }
  std::fclose(file);
  return number;
}

/// The most bytes that a new tensor could have. Linux grants more, and ends the process that fills them.
inline double host_capacity() {
  double bytes = 1024 * number_in("/proc/meminfo", "MemAvailable: %lf");
  for (const char* limit : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    bytes = smaller(bytes, number_in(limit, "%lf"));
#if defined(_SC_PHYS_PAGES)
  const auto pages = static_cast<double>(::sysconf(_SC_PHYS_PAGES));
  if (pages > 0) bytes = smaller(bytes, pages * static_cast<double>(::sysconf(_SC_PAGESIZE)));
#endif
  return bytes;
}

/// Refuses a tensor that its space cannot hold, before anything is allocated.
template <class T, class Space>
void check_fits(const char* operation, const char* name, const Shape& shape,
                [[maybe_unused]] const Space& space, const char* remedy) {
  constexpr double kGiB = 1 << 30;
  constexpr double kNotWorthAsking = 64 << 20;
  double bytes = sizeof(T);
  for (int axis = 0; axis < shape.rank(); ++axis) bytes *= static_cast<double>(shape[axis]);
  if (bytes <= kNotWorthAsking) return;
  double capacity = 0;
  if constexpr (std::same_as<Space, Host>) {
    capacity = host_capacity();
  } else {
    capacity = static_cast<double>(space.capacity());
  }
  if (bytes > capacity) {
    fail<ShapeError>(operation, ": ", name, ", ", shape, ", would take ", bytes / kGiB,
                     " GiB; expected at most the ", capacity / kGiB, " GiB that memory has room for. ",
                     remedy);
  }
}

}  // namespace attn::detail
