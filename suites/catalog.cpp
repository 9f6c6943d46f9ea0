#include "suites/catalog.hpp"

#include "suites/gates/capacity_gate.hpp"
#include "suites/topk/topk_select.hpp"

namespace moe {

// The build defines these, from each suite's grid.json.
namespace grids {
extern const char* const gates;
extern const char* const topk;
}  // namespace grids

const Catalog& catalog() {
  static const Catalog all{{
      {"gates", {&gates::operation()}, grids::gates},
      {"topk", {&topk::operation()}, grids::topk},
  }};
  return all;
}

}  // namespace moe
