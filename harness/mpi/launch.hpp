#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace moe {

// The processes of an MPI launch. Nothing here blocks but starting and `finalize`.
class Launch {
 public:
  struct Packet {
    int from;
    std::string bytes;
  };

  virtual ~Launch() = default;

  // Packets between two processes arrive in order.
  virtual void send(int to, std::string bytes) = 0;
  virtual std::optional<Packet> poll() = 0;  // also advances the sends in progress
  virtual bool is_sending() const = 0;

  // Every process must call it, so it is left out when one is lost.
  virtual void finalize() = 0;

  int process = 0;  // this one's MPI rank
  int processes = 1;
  int processes_on_host = 1;
  std::vector<std::string> hosts;  // of each process
};

// MPI is in a library of its own, so that the program starts where MPI is not installed.
struct MpiModule {
  std::string (*version)();
  std::unique_ptr<Launch> (*join)();
};
inline constexpr const char* kMpiModuleSymbol = "moe_conform_mpi_module";

// Throws a machine error that says what is missing.
const MpiModule& load_mpi_module();

// The number of processes that mpirun or srun says it started; 1 if neither did.
int launched_processes();

// The same for torchrun, whose processes cannot use MPI.
int torchrun_processes();

// Throws a machine error if MPI is missing or cannot start, or the processes do not see each other.
// Call it while the process has one thread.
std::unique_ptr<Launch> join_launch();

}  // namespace moe
