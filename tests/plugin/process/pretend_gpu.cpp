#include "tests/plugin/process/pretend_gpu.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

namespace variants::pretend_gpu {
namespace {

int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

int opened_gpu = 0;

std::string list_of_users() {
  const char* folder = std::getenv("MOE_TEST_NCCL_FOLDER");
  return folder != nullptr ? folder + ("/gpu" + std::to_string(opened_gpu)) : "/dev/null";
}

const char* open_gpu(const moe_runtime_options& options, moe_device_info& info) {
  (void)std::snprintf(info.name, sizeof(info.name), "Pretend GPU");
  info.count = number_from("MOE_TEST_GPUS", 0);
  if (info.count == 0) return "no GPU is visible";
  opened_gpu = number_from("MOE_TEST_FIRST_GPU", 0) + options.device % info.count;
  // The stand-in tells by this which ranks share a GPU.
  setenv("MOE_TEST_OPENED_GPU", std::to_string(opened_gpu).c_str(), 1);
  std::ofstream(list_of_users(), std::ios::app) << std::to_string(getpid()) + "\n";
  return nullptr;
}

uint64_t free_memory() {
  int64_t mebibytes = number_from("MOE_TEST_GPU_MIB", 80000);
  std::ifstream users(list_of_users());
  for (std::string pid; users >> pid;) {
    if (std::filesystem::exists("/proc/" + pid)) mebibytes -= 100;
  }
  return static_cast<uint64_t>(std::max<int64_t>(mebibytes, 0)) << 20U;
}

}  // namespace

constexpr Steps legal{.open = open_gpu};
Steps steps = legal;

int opened() { return opened_gpu; }

const moe_runtime* runtime() {
  if (std::getenv("MOE_TEST_GPUS") == nullptr) return nullptr;
  static int running = 0;
  static const auto copy = [](void* to, const void* from, size_t bytes, void*) -> const char* {
    std::memcpy(to, from, bytes);
    return nullptr;
  };
  static const moe_runtime table{
      .struct_size = sizeof(moe_runtime),
      .simulated = 0,
      .open = [](const moe_runtime_options* options, moe_device_info* info,
                 void** stream) -> const char* {
        *stream = &running;
        return steps.open(*options, *info);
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
      .get_uuid = [](int32_t device, char* text, size_t size) -> const char* {
        (void)std::snprintf(text, size, "GPU-%d", number_from("MOE_TEST_FIRST_GPU", 0) + device);
        return nullptr;
      },
      .free_memory = free_memory,
      .hold_default_stream = nullptr,
  };
  return &table;
}

}  // namespace variants::pretend_gpu
