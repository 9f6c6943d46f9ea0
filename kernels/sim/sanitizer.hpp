#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

namespace moe::sim {

// Under AddressSanitizer, makes any access to the range a reported error, or allows it again.
inline void set_forbidden([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes,
                          [[maybe_unused]] bool forbidden) {
#ifdef __SANITIZE_ADDRESS__
  if (forbidden) return __asan_poison_memory_region(memory, bytes);
  __asan_unpoison_memory_region(memory, bytes);
#endif
}

}  // namespace moe::sim
