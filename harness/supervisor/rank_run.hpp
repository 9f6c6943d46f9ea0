#pragma once

#include "harness/supervisor/worker_pool.hpp"

namespace moe {

struct RankOutcomes {
  std::vector<Outcome> outcomes;
  std::optional<Failure> broken_rule;  // of communication
};

// Sends each rank its request, serves the ranks' transfers and gathers their outcomes. Ends early
// when a rank fails or a rule is broken. Throws WorkerLost.
//
// To expose races, ranks take turns in a seeded order. A rank that could go on is held back until
// the others stop. The hold is brief, since they may be waiting for it by means of their own.
RankOutcomes run_ranks(WorkerPool& pool, std::vector<Message> requests,
                       const TransportSettings& transport, RandomStream random);

}  // namespace moe
