#pragma once

#include "harness/protocol/wire.hpp"
#include "harness/worker/communicator.hpp"
#include "harness/worker/device.hpp"

namespace moe {

// The worker's side of the transports `local` and `mpi`: each group goes through host memory to
// the supervisor's switchboard. Waiting for it here keeps the order that the stream would give.
class StagedCarrier : public Carrier {
 public:
  StagedCarrier(const Device& device, Channel supervisor)
      : device_(device), supervisor_(supervisor) {}

  void submit(const std::vector<BoundTransfer>& group) override;
  void wait() override { device_.synchronize(); }
  void* stream() const override { return device_.stream(); }

  // Returns the group with the payloads that it received.
  TransferGroup exchange(const TransferGroup& group) const;

 private:
  const Device& device_;
  Channel supervisor_;
};

}  // namespace moe
