#include "tests/plugin/combine/legal.hpp"
#include "tests/plugin/common/variant.hpp"

namespace variants::combine {
namespace {

// With no rows to sum, `y` is left unwritten, though it should be zero.
VARIANT(returns_without_rows) {
  steps.combine_all = [](const Problem& p) {
    if (p.rows.extent(0) > 0) legal.combine_all(p);
  };
}

// The row -1 of a dropped route counts from the end, as an index in Python does.
VARIANT(sums_dropped_routes) {
  steps.row_of = [](const Problem& p, int64_t token, int slot) -> std::optional<int64_t> {
    return legal.row_of(p, token, slot).value_or(p.rows.extent(0) - 1);
  };
}

}  // namespace
}  // namespace variants::combine
