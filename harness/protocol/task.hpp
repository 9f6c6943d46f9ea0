// What the supervisor and a worker say to each other, apart from how it travels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/operation.hpp"
#include "harness/result/result.hpp"

namespace moe {

struct WorkerOptions {
  std::string implementation;
  uint64_t seed = 0;
  std::string schedule = "random";
  bool guards = true;
  int device = 0;
  std::string nccl;  // where to find it; empty to search
  bool describe_nccl = false;
  std::string python = {};  // runs an adapter; empty for the default
  bool on_gpu = false;      // known once a first worker has started
  bool list_gpus = false;
  int process = 0;          // of an MPI launch, that starts it
  double load_seconds = 0;  // for a plug-in's library; 0 for no limit of its own

  bool is_adapter() const { return implementation.ends_with(".py"); }
};

// A worker's first message.
struct Greeting {
  std::string error;  // why the implementation cannot run here
  ImplementationInfo implementation;
  std::string nccl_path;
  std::string nccl_error;
  uint64_t memory_bytes = 0;  // that the worker takes on its host
  std::vector<std::string> gpu_uuids = {};
};

struct FreeMemory {
  uint64_t host_bytes = 0;
  std::optional<uint64_t> gpu_bytes;
};

enum class Transport : uint8_t { kNone, kLocal, kMpi, kNccl, kGloo };
inline constexpr std::array<const char*, 5> kTransportNames{"none", "local", "mpi", "nccl", "gloo"};

// How the ranks of one case reach each other.
struct Wiring {
  Transport transport = Transport::kNone;
  bool shares_gpu = false;  // NCCL must be told to allow that
  double timeout_seconds = 0;
  bool one_host = true;
};

// One rank's share of a case.
struct Task {
  std::string operation;
  Settings attributes;
  std::vector<std::string> defaulted;  // the attributes that have their default value
  int rank = 0;
  int world_size = 1;
  Tensors inputs;
  Layouts layouts;
  std::vector<OutputSpec> outputs;
  Wiring wiring;
};

Task make_task(const Operation& operation, const CaseData& data, size_t rank, const Wiring& wiring);

inline constexpr int kMostCalls = 64;

struct RoundRequest {
  bool cold = false;
  int samples = 1;
  int calls = 1;  // in each
  int core = 0;   // of rank 0; the other ranks take the next ones
  bool may_capture = true;
};

struct RoundResult {
  Round round;
  std::string launch;
  bool by_events = false;
  WorkCount work;
};

// How a step of a task ended. `pass` means that it ran, not that its outputs are right.
struct Outcome {
  Status status = Status::kPass;
  std::string reason;
  std::vector<Failure> failures;
  Tensors outputs;
  std::optional<RoundResult> timed = std::nullopt;  // of a round, which has no outputs

  // Set if the worker can take another task, however this one ended. Python is slow to restart.
  bool intact = false;

  bool connected = false;  // of the step in which the ranks meet

  // Whether the rank got to the step's end, and so waits for no other.
  bool finished() const { return !outputs.empty() || timed || connected; }

  static Outcome with_status(Status status, std::string reason);
  static Outcome failed(std::string_view rule, std::string message);
};

}  // namespace moe
