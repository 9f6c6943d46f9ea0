// Host memory that calls itself a GPU, so that the harness will drive the stand-in NCCL. Its stream
// is an int: the number of transfers that the stand-in says are still running.
#include <cstdlib>
#include <cstring>

#include "tests/plugin/variant.hpp"

namespace variants {

const moe_runtime* pretend_gpu() {
  if (std::getenv("MOE_TEST_GPUS") == nullptr) return nullptr;
  static int running = 0;
  static const auto copy = [](void* to, const void* from, size_t bytes, void*) -> const char* {
    std::memcpy(to, from, bytes);
    return nullptr;
  };
  static const moe_runtime runtime{
      .struct_size = sizeof(moe_runtime),
      .simulated = 0,
      .open = [](const moe_runtime_options* options, moe_device_info* info,
                 void** stream) -> const char* {
        const char* count = std::getenv("MOE_TEST_GPUS");
        (void)std::snprintf(info->name, sizeof(info->name), "Pretend GPU");
        info->count = count != nullptr ? static_cast<int>(std::strtol(count, nullptr, 10)) : 0;
        *stream = &running;
        return plays("exclusive_gpu") && options->device >= info->count ? "it is busy" : nullptr;
      },
      .allocate = [](size_t bytes) { return std::aligned_alloc(256, (bytes + 255) / 256 * 256); },
      .release = [](void* memory) { std::free(memory); },
      .copy_to_device = copy,
      .copy_to_host = copy,
      .fill = [](void* to, int byte, size_t bytes, void*) -> const char* {
        std::memset(to, byte, bytes);
        return nullptr;
      },
      .synchronize = [](void*) -> const char* {
        return running > 0 ? "a blocking wait, which a stalled NCCL would never end" : nullptr;
      },
      .set_forbidden = nullptr,
      .is_busy = [](void*) { return running; },
      .timer = nullptr,
  };
  return &runtime;
}

}  // namespace variants
