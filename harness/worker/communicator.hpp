#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "harness/worker/device.hpp"

namespace moe {

// A transfer with its buffers, in the implementation's memory.
struct BoundTransfer {
  Transfer transfer;
  const void* from;
  void* to;
};

// Moves a rank's data on the device's stream. Its functions throw StepError.
class TransferEngine {
 public:
  explicit TransferEngine(const Device& device) : device_(device) {}
  TransferEngine(const TransferEngine&) = delete;
  TransferEngine& operator=(const TransferEngine&) = delete;
  virtual ~TransferEngine() = default;

  // Called before each step of a task. Returns the NCCL communicator, if there is one.
  virtual void* begin_step(const Task&) { return nullptr; }
  virtual void submit(const std::vector<BoundTransfer>& group) = 0;
  virtual void wait() { device_.synchronize(); }
  void* stream() const { return device_.stream(); }

 protected:
  const Device& device_;
};

// The transports `local` and `mpi`: each group goes through host memory to the supervisor.
class StagedEngine : public TransferEngine {
 public:
  using TransferEngine::TransferEngine;

  // Waits for the group, which keeps the order that the stream would give.
  void submit(const std::vector<BoundTransfer>& group) override;
};

// Copies rank 0's bytes to every other rank, through the supervisor. Theirs must be zero before.
void broadcast_from_rank_0(std::span<std::byte> bytes);

// Serves every task of the same world size as `task`. `library_hint` is as for load_nccl.
std::unique_ptr<TransferEngine> make_nccl_engine(const Device& device,
                                                 const std::string& library_hint, const Task& task);

// The plug-in's moe_communicator. It checks each call and gathers groups, alike on every transport.
class Communicator {
 public:
  Communicator(TransferEngine& engine, const Task& task);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  const moe_communicator& table() const { return table_.calls; }

  // Enqueues a sum over all ranks of one int64, in place. `finish` throws any error.
  void sum_over_ranks(void* value) const;

  // Call when the plug-in has returned. Throws its first error, even one that it ignored.
  void finish(bool returned_ok);

 private:
  struct Table {
    moe_communicator calls;
    Communicator* owner;
  };

  template <class Action>
  static int guarded(const moe_communicator* self, Action action);

  void add(Transfer transfer, size_t count, moe_dtype dtype, const void* from, void* to,
           void* stream);
  void end_group();
  void wait(void* stream);
  void check_stream(void* stream) const;

  Table table_;
  TransferEngine& engine_;
  int rank_;
  int world_size_;
  int depth_ = 0;
  std::vector<BoundTransfer> group_;
  std::exception_ptr error_;
};

}  // namespace moe
