#include "harness/cli/choose_transport.hpp"

#include "harness/core/errors.hpp"
#include "harness/ranks/nccl_api.hpp"

namespace moe {

std::unique_ptr<Launch> join_launch_if_any(const Options& options) {
  const int processes = launched_processes();
  if (options.transport == "local") {
    if (processes > 1 && options.selection.shard.empty()) {
      bad_input(
          "with --transport local, each of the launcher's {} processes would run every case alone; "
          "leave it out, or give each its own --shard",
          processes);
    }
    return nullptr;
  }
  if (processes == 1 && options.transport != "mpi") return nullptr;
  std::unique_ptr<Launch> launch = join_launch();
  if (launch->processes() > 1) return launch;
  launch->finalize();
  bad_input("--transport mpi needs two processes or more, as from: mpirun -n 2 moe-conform ...");
}

void choose_transport(const Options& options, const ImplementationInfo& implementation,
                      const Launch* launch, GroupSettings& settings) {
  settings.staged = launch != nullptr ? Transport::kMpi : Transport::kLocal;
  if (settings.worker.is_adapter()) settings.staged = Transport::kGloo;
  settings.one_host = launch == nullptr || launch->processes_on_host() == launch->processes();
  settings.always_nccl = options.transport == "nccl";
  const std::optional<GpuInfo>& gpu = implementation.gpu;
  const bool has_nccl = implementation.nccl_code >= nccl::kNonBlockingVersion;
  if (gpu) settings.gpus = std::max(gpu->count, launch != nullptr ? launch->processes() : 0);
  if (settings.always_nccl && !gpu) {
    throw MachineError(fmt::format(
        "--transport nccl needs an implementation on a GPU, and {} is not", implementation.name));
  }
  if (settings.always_nccl && !has_nccl) {
    throw MachineError(
        "--transport nccl: no NCCL of 2.14 or later was found; name one with --nccl");
  }
  if (!gpu || !has_nccl || (options.transport != "auto" && !settings.always_nccl)) return;
  settings.gpus_for_nccl = gpu->count;
  if (launch == nullptr) return;
  // A launcher may show each process only its own GPU, so --transport nccl is taken on trust.
  const bool gpu_a_process = settings.always_nccl || gpu->count >= launch->processes_on_host();
  settings.gpus_for_nccl = gpu_a_process ? launch->processes() : 1;
}

}  // namespace moe
