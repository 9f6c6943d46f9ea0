#include "suites/common/designs.hpp"
#include "suites/operations/combine/spec.hpp"

namespace moe::combine {

using reference::Indices;

// The rows are those of a real permutation. All that must not reach y is NaN.
void generate_inputs(const Settings& axes, const RandomStream& random, CaseData& data) {
  const int64_t k = axes[kRoutes];
  const int64_t hidden = axes[kHidden];
  const Shape routes{axes[kTokens], k};
  const bool cancelling = axes[kInput] == "cancelling";
  Indices ids = design_ids(axes, axes[kExperts], random.fork("ids").unsalted());
  // A salt hands the same routes to other tokens, which keeps the number of rows.
  if (ids.size() > 0) {
    std::rotate(ids.begin(), ids.begin() + random.salt() * k % ids.size(), ids.end());
  }
  const reference::Permutation order(ids, axes[kExperts], axes[kAlign]);
  Indices row_of_route = Indices::Constant(ids.size(), -1);
  for (int64_t row = 0; row < order.rows(); ++row) {
    if (order.route_of_row[row] >= 0) row_of_route[order.route_of_row[row]] = row;
  }
  RandomStream values = random.fork("rows");
  RandomStream weights = random.fork("weights");
  const auto element = [&, values](int64_t row, int64_t column) mutable {
    const int64_t route = row < order.rows() ? order.route_of_row[row] : -1;
    if (route < 0) return std::nan("");
    constexpr std::array kCancelling{1e8, 1.0, -1e8};
    return cancelling ? kCancelling[route % k % 3] : 2 * values.symmetric(row * hidden + column);
  };
  const auto weight = [&](int64_t token, int64_t slot) {
    if (ids[token * k + slot] < 0) return std::nan("");
    return cancelling ? 1 : 1.25 * weights.uniform(token * k + slot) - 0.25;
  };
  const int64_t rows = order.rows() + (axes[kSpareRow] ? 1 : 0);
  data.ranks[0].inputs = {{"rows", generate_in_chunks(axes[kFloatDType], {rows, hidden}, element)},
                          {"row_of_route", index_tensor(axes[kIndexDType], routes, row_of_route)},
                          {"weights", generate(axes[kWeightDType], routes, weight)}};
  apply_layout(axes[kMemory], data);
}

}  // namespace moe::combine
