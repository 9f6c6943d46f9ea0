#include "harness/cli/choose_transport.hpp"

#include <thread>

#include "harness/cli/choose_implementation.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/parallel.hpp"
#include "harness/report/console.hpp"
#include "harness/supervisor/probe.hpp"
#include "harness/worker/nccl_api.hpp"

namespace moe {
namespace {

Placement place_ranks(const ImplementationInfo& implementation, const Launch* launch,
                      const GroupSettings& settings) {
  if (launch != nullptr) return Placement(survey(settings, launch->hosts()));
  ProcessInfo own;
  for (int gpu = 0; implementation.gpu && gpu < std::max(implementation.gpu->count, 1); ++gpu) {
    own.gpus.push_back(std::to_string(gpu));
  }
  return Placement({own});
}

// srun's binding is left alone, as the other cores may be another job's.
void warn_if_bound_to_a_core() {
  constexpr int kThreadsOfACore = 2;
  const int cores = usable_cores();
  if (cores > kThreadsOfACore || std::cmp_greater_equal(cores, std::thread::hardware_concurrency()))
    return;
  print_error(fmt::format(
      "warning: the launcher bound this process and all its workers to {} CPU{}, which slows them. "
      "Give srun --cpus-per-task, or mpirun --bind-to none",
      cores, cores == 1 ? "" : "s"));
}

}  // namespace

std::unique_ptr<Launch> join_launch_if_any(const Options& options) {
  if (options.ignore_launcher) {
    if (options.transport == "mpi")
      bad_input("--transport mpi needs the launcher; leave out --ignore-launcher");
    return nullptr;
  }
  const bool has_shard = !options.selection.shard.empty();
  if (torchrun_processes() > 1) {
    if (has_shard) return nullptr;
    bad_input(
        "each of torchrun's {} processes would run every case. Run moe-conform directly, as it "
        "starts its own ranks, or under mpirun for several machines; or give each process its own "
        "--shard, or pass --ignore-launcher",
        torchrun_processes());
  }
  const int processes = launched_processes();
  if (options.transport == "local") {
    if (processes > 1 && !has_shard) {
      bad_input(
          "with --transport local, each of the launcher's {} processes would run every case alone; "
          "leave it out, give each its own --shard, or pass --ignore-launcher",
          processes);
    }
    return nullptr;
  }
  if (processes == 1 && options.transport != "mpi") return nullptr;
  std::unique_ptr<Launch> launch = join_launch();
  if (launch->processes() == 1) {
    launch->finalize();
    bad_input("--transport mpi needs two processes or more, as from: mpirun -n 2 moe-conform ...");
  }
  if (launch->process() == 0) warn_if_bound_to_a_core();
  return launch;
}

void choose_transport(const Options& options, const ImplementationInfo& implementation,
                      const Launch* launch, GroupSettings& settings) {
  settings.staged = launch != nullptr ? Transport::kMpi : Transport::kLocal;
  if (settings.worker.is_adapter()) settings.staged = Transport::kGloo;
  settings.one_host = launch == nullptr || launch->processes_on_host() == launch->processes();
  settings.always_nccl = options.transport == "nccl";
  const bool found_nccl = implementation.nccl_code >= nccl::kNonBlockingVersion;
  if (settings.always_nccl && !implementation.gpu) {
    throw MachineError(fmt::format(
        "--transport nccl needs an implementation on a GPU, and {} is not", implementation.name));
  }
  if (settings.always_nccl && !found_nccl) {
    throw MachineError(
        "--transport nccl: no NCCL of 2.14 or later was found; name one with --nccl");
  }
  settings.has_nccl =
      implementation.gpu && found_nccl && (options.transport == "auto" || settings.always_nccl);
  try {
    settings.placement = place_ranks(implementation, launch, settings);
    // Under `auto` the trial waits for the first case that needs NCCL, as many runs have none.
    if (settings.always_nccl) {
      WorkerGroup(settings).require_nccl(std::min<size_t>(settings.placement.gpus(), 2));
    }
  } catch (const MachineError& error) {
    cannot_run(error.what());
  }
}

}  // namespace moe
