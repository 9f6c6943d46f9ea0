#include "kernels/sim/warp.hpp"

#include <algorithm>
#include <bit>

namespace moe::sim {
namespace {

// What a shuffle reads from a lane that takes no part: a NaN as a float, and huge as an index.
constexpr uint64_t kUndefined = 0x7FFDEAD17FFDEAD1;

template <class Visit>
void for_each_lane(uint32_t lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

}  // namespace

void Warp::complete(const Request& request, uint32_t lanes) {
  bool same = true;
  for_each_lane(lanes, [&](int lane) {
    same = same && requests[lane].kind == request.kind && requests[lane].mask == request.mask;
  });
  if (!same) return;  // some wait in another collective, and may yet come to this one

  const auto reduce = [&](uint64_t total, auto combine) {
    for_each_lane(lanes, [&](int lane) { total = combine(total, requests[lane].value, lane); });
    return total;
  };
  const auto give_all = [&](uint64_t result) {
    for_each_lane(lanes, [&](int lane) { results[lane] = result; });
  };
  const auto lanes_with = [&](uint64_t wanted) {
    return reduce(0, [&](uint64_t found, uint64_t value, int lane) {
      return value == wanted ? found | uint64_t{1} << lane : found;
    });
  };
  switch (request.kind) {
    case Collective::kSync:
      break;
    case Collective::kShuffle:
      for_each_lane(lanes, [&](int lane) {
        const int source = requests[lane].source;
        results[lane] = (lanes >> source & 1U) != 0 ? requests[source].value : kUndefined;
      });
      break;
    case Collective::kBallot:
      give_all(lanes_with(1));
      break;
    case Collective::kMatchAny:
      for_each_lane(lanes, [&](int lane) { results[lane] = lanes_with(requests[lane].value); });
      break;
    case Collective::kMax:
      give_all(reduce(0, [](uint64_t a, uint64_t b, int) { return std::max(a, b); }));
      break;
    case Collective::kMin:
      give_all(reduce(UINT64_MAX, [](uint64_t a, uint64_t b, int) { return std::min(a, b); }));
      break;
    case Collective::kAdd:
      give_all(reduce(0, [](uint64_t a, uint64_t b, int) { return a + b; }));
      break;
  }
  in_collective &= ~lanes;
  ready |= lanes;
}

}  // namespace moe::sim
