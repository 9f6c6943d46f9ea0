// global_scatter, global_gather and global_round_trip.
#pragma once

#include "tests/plugin/common/tensors.hpp"

namespace variants::exchange {

struct Problem {
  const moe_call& call;
  const moe_communicator& comm = *call.communicator;
  Table rows = input(call, "y") ? input(call, "y") : input(call, "x");
  Table local_count = input(call, "local_count");
  int64_t experts = local_count.extent(0);
  int64_t experts_per_rank = experts / call.world_size;
};

using Counts = std::vector<int64_t>;

// The rows of one expert that go to one peer, or come from it.
struct Segment {
  int peer;
  int64_t index;   // in the counts
  int64_t offset;  // in bytes
  int64_t bytes;
};

enum class Phase : uint8_t { kScatter, kGather };

struct Transfer {
  Phase phase;
  const char* from;
  std::vector<Segment> sent;
  char* to;
  std::vector<Segment> received;
};

struct Steps {
  void (*exchange)(const Problem&);
  // Every rank's `local_count`, rank after rank.
  Counts (*gather_counts)(const Problem&);
  // Opens a group, calls `post`, closes the group and waits.
  void (*transfer)(const Problem&, const Transfer&);
  // Every send, through `send`, and then every receive.
  void (*post)(const Problem&, const Transfer&);
  void (*send)(const Problem&, const char* from, Segment);
};
extern const Steps legal;
extern Steps steps;

void run(const moe_call& call);

}  // namespace variants::exchange
