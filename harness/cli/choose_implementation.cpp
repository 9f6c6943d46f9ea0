#include "harness/cli/choose_implementation.hpp"

#include <filesystem>

#include "harness/core/errors.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/parallel.hpp"
#include "harness/core/text.hpp"
#include "harness/mpi/launch.hpp"
#include "harness/report/console.hpp"
#include "harness/supervisor/probe.hpp"
#include "harness/worker/implementation.hpp"

namespace moe {
namespace {

void check_name(const std::string& name, const char* flag) {
  for (const char* ending : {".c", ".cc", ".cpp", ".cu"}) {
    if (name.ends_with(ending))
      bad_input("{} {}: build it into a shared library first", flag, name);
  }
  std::error_code unreadable;
  if (is_built_in(name) || std::filesystem::exists(name, unreadable)) return;
  if (name.find_first_of("/.") != std::string::npos) bad_input("{} {}: no such file", flag, name);
  unknown_name("implementation", name, {"auto", kCudaName, kSimulatorName});
}

std::string describe(const GpuInfo& gpu) {
  return fmt::format("{}, sm_{}, {:.1f} GiB", gpu.name, gpu.compute_capability,
                     static_cast<double>(gpu.memory_bytes) / 0x1p30);
}

}  // namespace

void cannot_run(const std::string& text) {
  const std::vector<std::string> lines = split(text, '\n');
  for (size_t i = 1; i < lines.size(); ++i) {
    if (!lines[i].empty()) print_line("| " + lines[i], stderr);
  }
  throw MachineError(lines.front());
}

Greeting choose_implementation(WorkerOptions& options, const char* flag, double timeout_seconds) {
  const bool automatic = options.implementation == "auto";
  if (automatic) options.implementation = kCudaName;
  check_name(options.implementation, flag);
  WorkerOptions first = options;
  first.load_seconds = loading_seconds(timeout_seconds);
  Greeting greeting = probe(first, timeout_seconds);
  if (automatic && !greeting.error.empty()) {
    options.implementation = kSimulatorName;
    const std::string reason = greeting.error;
    greeting = probe(options);
    greeting.implementation.fallback_reason = reason;
  }
  if (!greeting.error.empty()) {
    cannot_run(fmt::format("{} {}: {}", flag, options.implementation, greeting.error));
  }
  ImplementationInfo& about = greeting.implementation;
  options.on_gpu = about.gpu.has_value();
  if (!is_built_in(options.implementation)) about.path = options.implementation;
  if (options.is_adapter()) {
    if (!options.nccl.empty()) bad_input("--nccl is for plug-ins: an adapter has PyTorch's NCCL");
  } else if (about.gpu || !options.nccl.empty()) {
    WorkerOptions search = options;
    search.implementation = kSimulatorName;  // needs no GPU context
    search.describe_nccl = true;
    const Greeting found = probe(search);
    if (!options.nccl.empty() && !found.nccl_error.empty()) throw MachineError(found.nccl_error);
    about.nccl = found.implementation.nccl;
    about.nccl_code = found.implementation.nccl_code;
  }
  return greeting;
}

std::string describe(const ImplementationInfo& implementation) {
  std::string text = implementation.name;
  if (implementation.gpu) text += " on " + describe(*implementation.gpu);
  if (implementation.simulated) text += ", simulated on the CPU";
  if (!implementation.fallback_reason.empty()) text += " (" + implementation.fallback_reason + ")";
  return text;
}

void print_devices(WorkerOptions options) {
  const auto row = [](std::string_view label, std::string_view text) {
    print_line(fmt::format("{:<10}{}", label, text));
  };
  row("CPU", fmt::format("{}, {} cores, {:.1f} GiB free", cpu_name(), usable_cores(),
                         static_cast<double>(available_memory()) / 0x1p30));

  options.implementation = kSimulatorName;
  options.describe_nccl = true;
  const Greeting simulator = probe(options);
  row(kSimulatorName, simulator.error.empty() ? "can run" : "cannot run: " + simulator.error);

  options.implementation = kCudaName;
  options.describe_nccl = false;
  for (int count = 1; options.device < count; ++options.device) {
    const Greeting cuda = probe(options);
    const std::optional<GpuInfo>& gpu = cuda.implementation.gpu;
    if (options.device == 0) {
      row(kCudaName,
          gpu ? fmt::format("can run: the driver supports CUDA {}, and this build has {}",
                            gpu->driver, gpu->cuda)
              : "cannot run: " + cuda.error);
      if (!gpu) break;
      count = gpu->count;
    }
    row(fmt::format("GPU {}", options.device), gpu ? describe(*gpu) : "cannot run: " + cuda.error);
  }
  row("NCCL", simulator.nccl_path.empty()
                  ? "not found: " + simulator.nccl_error
                  : simulator.implementation.nccl + " at " + simulator.nccl_path);
  try {
    row("MPI", load_mpi_module().version());
  } catch (const MachineError& error) {
    row("MPI", fmt::format("cannot run: {}", error.what()));
  }
}

}  // namespace moe
