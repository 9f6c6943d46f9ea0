#pragma once

#include <map>
#include <memory>

#include "harness/protocol/task.hpp"
#include "harness/worker/staged_carrier.hpp"

namespace moe {

// A rank's place in a case.
struct Seat {
  int rank;
  int world_size;
  Wiring wiring;
};

class NcclCarrier;

// A worker's NCCL communicators, one for each world size, kept from case to case. All ranks keep
// the same ones, because workers are only ever replaced together.
class NcclConnections {
 public:
  NcclConnections();
  ~NcclConnections();

  // Starts the case's deadline. A new communicator's id travels by `bootstrap`.
  Carrier& connect(const Device& device, const std::string& library_hint, const Seat& seat,
                   const StagedCarrier& bootstrap);

 private:
  std::map<int, std::unique_ptr<NcclCarrier>> carriers_;
};

}  // namespace moe
