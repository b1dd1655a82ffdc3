#pragma once

#if defined(__SANITIZE_ADDRESS__)
#define EMULATOR_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define EMULATOR_ASAN
#endif
#endif

#include <cstddef>

#if defined(EMULATOR_ASAN)
#include <sanitizer/asan_interface.h>
#endif

namespace emulator::detail {

/// Tells AddressSanitizer, if it is there, whether these bytes may be touched.
inline void set_addressable([[maybe_unused]] const void* begin, [[maybe_unused]] std::size_t bytes,
                            [[maybe_unused]] bool addressable) {
#if defined(EMULATOR_ASAN)
  (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(begin, bytes);
#endif
}

}  // namespace emulator::detail
