#pragma once

#include <exception>
#include <stdexcept>
#include <vector>

#include "harness/protocol/transfer.hpp"
#include "harness/result/result.hpp"

namespace moe {

struct CommunicationError : std::runtime_error {
  CommunicationError(Status outcome, const std::string& what)
      : std::runtime_error(what), status(outcome) {}

  Status status;
};

// A transfer with its buffers, in the implementation's memory.
struct BoundTransfer {
  Transfer transfer;
  const void* from;
  void* to;
};

// What moves a rank's data. Both functions throw communication errors.
class Carrier {
 public:
  virtual ~Carrier() = default;

  virtual void submit(const std::vector<BoundTransfer>& group) = 0;
  virtual void wait() = 0;
  virtual void* stream() const = 0;
  virtual void* nccl_handle() const { return nullptr; }
};

// The plug-in's moe_communicator. It checks each call and gathers groups, alike on every transport.
class Communicator {
 public:
  Communicator(Carrier& carrier, int rank, int world_size);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  const moe_communicator& table() const { return table_.calls; }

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
  Carrier& carrier_;
  int rank_;
  int world_size_;
  int depth_ = 0;
  std::vector<BoundTransfer> group_;
  std::exception_ptr error_;
};

}  // namespace moe
