#include "python/native/gpu_runtime.hpp"

#include <bit>

namespace moe::python {
namespace {

nb::handle the_gpu;

uintptr_t address(const void* memory) { return std::bit_cast<uintptr_t>(memory); }

template <class... Arguments>
const char* tell_gpu(const char* method, Arguments... arguments) {
  the_gpu.attr(method)(arguments...);
  return nullptr;
}

const char* open_gpu(const moe_runtime_options*, moe_device_info* info, void**) {
  const auto number = [](const char* name) { return nb::cast<int64_t>(the_gpu.attr(name)); };
  nb::cast<std::string>(the_gpu.attr("name")).copy(info->name, sizeof(info->name) - 1);
  info->count = static_cast<int32_t>(number("count"));
  info->compute_capability = static_cast<int32_t>(number("compute_capability"));
  info->driver_version = static_cast<int32_t>(number("driver_version"));
  info->runtime_version = static_cast<int32_t>(number("runtime_version"));
  info->memory_bytes = number("memory_bytes");
  info->cache_bytes = number("cache_bytes");
  return nullptr;
}

// With no capture, the other calls on graphs are never made.
const moe_timer kGpuTimer{
    .struct_size = sizeof(moe_timer),
    .mark = [](int which, void*) { return tell_gpu("mark", which); },
    .elapsed = [](double* seconds) -> const char* {
      *seconds = nb::cast<double>(the_gpu.attr("elapsed")());
      return nullptr;
    },
    .delay = [](double seconds, void*) { return tell_gpu("delay", seconds); },
    .launch_empty = [](void*) { return tell_gpu("delay", 0.0); },
    .copy_on_device = [](void* to, const void* from, size_t,
                         void*) { return tell_gpu("copy", address(to), address(from)); },
    .begin_capture = [](void*) { return "a Python function's side effects cannot be replayed"; },
    .end_capture = nullptr,
    .launch_graph = nullptr,
    .release_graph = nullptr,
    .is_throttled = nullptr,
    .count_work = nullptr,
};

}  // namespace

const moe_runtime& gpu_runtime(nb::handle gpu) {
  the_gpu = gpu;
  static const moe_runtime table = [] {
    moe_runtime calls{};
    calls.struct_size = sizeof(calls);
    calls.open = open_gpu;
    calls.allocate = [](size_t bytes) {
      return std::bit_cast<void*>(nb::cast<uintptr_t>(the_gpu.attr("allocate")(bytes)));
    };
    calls.release = [](void* memory) { tell_gpu("release", address(memory)); };
    calls.fill = [](void* to, int byte, size_t, void*) {
      return tell_gpu("fill", address(to), byte);
    };
    calls.synchronize = [](void*) { return tell_gpu("synchronize"); };
    calls.is_busy = [](void*) { return nb::cast<bool>(the_gpu.attr("is_busy")()) ? 1 : 0; };
    calls.timer = &kGpuTimer;
    calls.get_uuid = [](int32_t device, char* text, size_t size) -> const char* {
      nb::cast<std::string>(the_gpu.attr("uuid")(device)).copy(text, size);
      return nullptr;
    };
    calls.free_memory = [] { return nb::cast<uint64_t>(the_gpu.attr("free_memory")()); };
    return calls;
  }();
  return table;
}

}  // namespace moe::python
