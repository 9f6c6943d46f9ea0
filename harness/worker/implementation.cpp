#include "harness/worker/implementation.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>

#include "harness/core/errors.hpp"
#include "harness/worker/device.hpp"

namespace moe {
namespace {

constexpr const char* kEntryPoint = "moe_conform_plugin";

// Members that an older plug-in does not have come out as zero.
template <class Table>
Table copy_table(const Table& from) {
  Table table{};
  std::memcpy(&table, &from, std::min(from.struct_size, sizeof(Table)));
  return table;
}

const moe_plugin& built_in_cuda(const BuiltIns& built_ins) {
  if (built_ins.cuda == nullptr) {
    throw MachineError("this moe-conform was built without the CUDA toolkit");
  }
  return *built_ins.cuda;
}

const moe_plugin& open_library(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw MachineError(fmt::format("cannot load it: {}", dlerror()));
  const auto entry = reinterpret_cast<const moe_plugin* (*)()>(dlsym(library, kEntryPoint));
  if (entry == nullptr) throw MachineError(fmt::format("it lacks the symbol {}", kEntryPoint));
  const moe_plugin* plugin = entry();
  if (plugin == nullptr) throw MachineError(fmt::format("{} returned NULL", kEntryPoint));
  if (plugin->abi_version != MOE_ABI_VERSION) {
    throw MachineError(fmt::format("it has ABI version {}, and this release takes version {}",
                                   plugin->abi_version, MOE_ABI_VERSION));
  }
  return *plugin;
}

const moe_plugin& find_plugin(const BuiltIns& built_ins, const std::string& name) {
  if (name == kCudaName) return built_in_cuda(built_ins);
  return name == kSimulatorName ? *built_ins.simulator : open_library(name);
}

moe_runtime runtime_for(const BuiltIns& built_ins, const moe_plugin& plugin) {
  if (plugin.memory != MOE_MEMORY_HOST && plugin.memory != MOE_MEMORY_CUDA) {
    throw MachineError("its `memory` is neither MOE_MEMORY_HOST nor MOE_MEMORY_CUDA");
  }
  if (plugin.runtime == nullptr) {
    return plugin.memory == MOE_MEMORY_HOST ? host_runtime() : *built_in_cuda(built_ins).runtime;
  }
  const moe_runtime own = copy_table(*plugin.runtime);
  if (own.open == nullptr || own.allocate == nullptr || own.release == nullptr ||
      own.copy_to_device == nullptr || own.copy_to_host == nullptr || own.fill == nullptr ||
      own.synchronize == nullptr) {
    throw MachineError("its moe_runtime lacks struct_size or a required function");
  }
  const moe_timer timer = own.timer != nullptr ? copy_table(*own.timer) : moe_timer{};
  const bool whole = timer.mark != nullptr && timer.elapsed != nullptr && timer.delay != nullptr &&
                     timer.launch_empty != nullptr && timer.copy_on_device != nullptr &&
                     timer.begin_capture != nullptr && timer.end_capture != nullptr &&
                     timer.launch_graph != nullptr && timer.release_graph != nullptr;
  if (own.timer != nullptr && (!whole || timer.struct_size < sizeof(moe_timer))) {
    throw MachineError("its moe_timer lacks struct_size or a required function");
  }
  return own;
}

}  // namespace

bool is_built_in(const std::string& name) { return name == kCudaName || name == kSimulatorName; }

Implementation load_implementation(const BuiltIns& built_ins, const std::string& name) {
  const moe_plugin plugin = copy_table(find_plugin(built_ins, name));
  if (plugin.name == nullptr || plugin.prepare == nullptr || plugin.run == nullptr) {
    throw MachineError("its moe_plugin lacks struct_size, name, prepare or run");
  }
  return {plugin, runtime_for(built_ins, plugin)};
}

}  // namespace moe
