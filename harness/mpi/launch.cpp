#include "harness/mpi/launch.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "harness/core/errors.hpp"

namespace moe {

const MpiModule& load_mpi_module() {
  constexpr const char* kFile = "libmoe-conform-mpi.so";
  std::error_code absent;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", absent).parent_path() / kFile;
  // Open MPI's own plug-ins need its symbols to be global.
  void* library = dlopen(std::filesystem::exists(beside, absent) ? beside.c_str() : kFile,
                         RTLD_NOW | RTLD_GLOBAL);
  const void* module = library != nullptr ? dlsym(library, kMpiModuleSymbol) : nullptr;
  if (module == nullptr) {
    throw MachineError(
        fmt::format("MPI is not installed, or was not when this was built ({})", dlerror()));
  }
  return *static_cast<const MpiModule*>(module);
}

int launched_processes() {
  // Not SLURM_NTASKS, which a batch script has too.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(variable)) {
      return std::max(1, static_cast<int>(std::strtol(count, nullptr, 10)));
    }
  }
  return 1;
}

std::unique_ptr<Launch> join_launch() {
  const int expected = launched_processes();
  std::unique_ptr<Launch> launch = load_mpi_module().join();
  if (launch->processes() >= expected) return launch;
  const int seen = launch->processes();
  launch->finalize();
  throw MachineError(
      fmt::format("the launcher started {} processes, but MPI sees {}. Use the mpirun of the MPI "
                  "that this was built "
                  "with, or srun --mpi=pmix",
                  expected, seen));
}

}  // namespace moe
