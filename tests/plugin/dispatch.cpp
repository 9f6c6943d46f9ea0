// permute and combine.
#include <algorithm>
#include <cstring>

#include "tests/plugin/variant.hpp"

namespace variants {
namespace {

class Permuter {
 public:
  explicit Permuter(const moe_call& call)
      : call_(call),
        ids_(moe_input(&call, "ids")),
        k_(ids_.extent(1)),
        queues_(moe_integer(&call, "experts", 0)) {}

  void run() {
    for (int64_t route = 0; route < ids_.extent(0) * k_; ++route) enqueue(route);
    const int64_t align = moe_integer(&call_, "align", 1);
    const int64_t room = moe_output(&call_, "route_of_row")->shape[0];
    int64_t row = 0;
    for (size_t expert = 0; expert < queues_.size(); ++expert) {
      output("offsets").set(0, static_cast<int64_t>(expert), static_cast<double>(row));
      std::vector<int64_t>& queue = queues_[expert];
      if (plays("scans_1024_experts") && expert >= 1024) continue;
      if (plays("unstable") || (!plays("plain") && moe_is(&call_, "order", "any") != 0)) {
        std::ranges::reverse(queue);
      }
      queue.resize((queue.size() + align - 1) / align * align, -1);
      for (const int64_t route : queue) {
        if (row < room) place(route, row++, static_cast<double>(expert));
      }
    }
    output("offsets").set(0, std::ssize(queues_), static_cast<double>(row));
    output("padded_total").set(0, 0, static_cast<double>(row));
  }

 private:
  Table output(const char* name) const { return Table(moe_output(&call_, name)); }

  void enqueue(int64_t route) {
    const Table map(moe_input(&call_, "expert_map"));
    auto id = static_cast<int64_t>(ids_.get(route / k_, route % k_));
    if (id < 0 && plays("dropped_goes_to_last")) {
      id = (map ? map.extent(0) : std::ssize(queues_)) - 1;
    }
    if (id >= 0 && map) id = static_cast<int64_t>(map.get(0, id));
    output("row_of_route").set(route / k_, route % k_, -1);
    if (id < 0) return;
    // The tokens' table is as long as shared memory allows.
    if (plays("sorts_13000_tokens") && route / k_ >= 13'000) return;
    std::vector<int64_t>& queue = queues_[id];
    if (plays("loses_repeated_ids") && !queue.empty() && queue.back() / k_ == route / k_) return;
    queue.push_back(route);
  }

  void place(int64_t route, int64_t row, double expert) const {
    output("route_of_row")
        .set(0, row,
             static_cast<double>(route < 0 ? moe_integer(&call_, "padding_value", -1) : route));
    output("expert_of_block").set(0, row / moe_integer(&call_, "align", 1), expert);
    if (route < 0) return;
    output("row_of_route").set(route / k_, route % k_, static_cast<double>(row));
    const Table x(moe_input(&call_, "x"));
    if (!x) return;
    const std::vector<char> bytes = x.row_bytes(route / k_, 1);
    // 16 bits stand in for the 32 of the real fault, which takes gigabytes to reach.
    const int64_t first =
        plays("narrow_offsets") ? static_cast<uint16_t>(row * x.extent(1)) : row * x.extent(1);
    const moe_tensor& rows = *moe_output(&call_, "rows");
    std::ranges::copy(bytes, static_cast<char*>(rows.data) + first * (rows.dtype.bits / 8));
  }

  const moe_call& call_;
  Table ids_;
  int64_t k_;
  std::vector<std::vector<int64_t>> queues_;
};

}  // namespace

int run_permute(const moe_call& call) {
  Permuter(call).run();
  return MOE_OK;
}

int run_combine(const moe_call& call) {
  static std::mt19937 random{std::random_device()()};  // as atomics would, another order each run
  const Arithmetic math(call);
  const Table rows(moe_input(&call, "rows"));
  const Table map(moe_input(&call, "row_of_route"));
  const Table weights(moe_input(&call, "weights"));
  if (plays("returns_without_rows") && rows.extent(0) == 0) return MOE_OK;
  std::vector<int> slots(map.extent(1));
  for (int64_t token = 0; token < map.extent(0); ++token) {
    for (size_t slot = 0; slot < slots.size(); ++slot) slots[slot] = static_cast<int>(slot);
    if (plays("shuffled")) std::ranges::shuffle(slots, random);
    for (int64_t column = 0; column < rows.extent(1); ++column) {
      float sum = 0;
      for (const int slot : slots) {
        const auto row = static_cast<int64_t>(map.get(token, slot));
        if (row < 0 && !plays("sums_dropped_routes")) continue;
        const float value = math.round(rows.single(row < 0 ? rows.extent(0) - 1 : row, column));
        sum = math.round(sum + math.round(math.round(weights.single(token, slot)) * value));
      }
      Table(moe_output(&call, "y")).set(token, column, sum);
    }
  }
  return MOE_OK;
}

}  // namespace variants
