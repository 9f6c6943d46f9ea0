#include <algorithm>

#include "tests/plugin/common/variant.hpp"
#include "tests/plugin/permute/legal.hpp"

namespace variants::permute {
namespace {

// The id -1 of a dropped route counts from the end, as an index in Python does.
VARIANT(dropped_goes_to_last) {
  steps.local_expert = [](const Problem& p, int64_t id) {
    const int64_t last = (p.expert_map ? p.expert_map.extent(0) : p.experts) - 1;
    return legal.local_expert(p, id < 0 ? last : id);
  };
}

// A token that names one expert twice gets one row.
VARIANT(loses_repeated_ids) {
  steps.queues = [](const Problem& p) {
    const auto same_token = [&](int64_t a, int64_t b) { return a / p.k == b / p.k; };
    std::vector<Queue> all = legal.queues(p);
    for (Queue& queue : all) {
      queue.erase(std::unique(queue.begin(), queue.end(), same_token), queue.end());
    }
    return all;
  };
}

// Only the experts that fit in one block of threads get rows.
VARIANT(scans_1024_experts) {
  steps.queues = [](const Problem& p) {
    std::vector<Queue> all = legal.queues(p);
    for (size_t expert = 1024; expert < all.size(); ++expert) all[expert].clear();
    return all;
  };
}

// Only the tokens that fit in a table in shared memory get rows.
VARIANT(sorts_13000_tokens) {
  steps.queues = [](const Problem& p) {
    std::vector<Queue> all = legal.queues(p);
    for (Queue& queue : all) {
      std::erase_if(queue, [&](int64_t route) { return route / p.k >= 13'000; });
    }
    return all;
  };
}

// An expert's rows are backwards, even where a stable order is asked for.
VARIANT(unstable) {
  steps.arrange = [](const Problem&, Queue& queue) { std::ranges::reverse(queue); };
}

// A row's offset overflows. 16 bits stand in for the real fault's 32, which take gigabytes to
// reach.
VARIANT(narrow_offsets) {
  steps.row_offset = [](int64_t row, int64_t width) -> int64_t {
    return static_cast<uint16_t>(row * width);
  };
}

}  // namespace
}  // namespace variants::permute
