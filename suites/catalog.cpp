#include "suites/catalog.hpp"

#include "suites/operations/capacity_gate/spec.hpp"
#include "suites/operations/exchange/spec.hpp"
#include "suites/operations/loss_scaler/spec.hpp"
#include "suites/operations/topk_select/spec.hpp"
#include "suites/operations/train/spec.hpp"
#include "suites/operations/train/split_equivalence.hpp"

namespace moe {

// The build defines these, from each suite's grid.json.
namespace grids {
extern const char* const gates;
extern const char* const topk;
extern const char* const scatter;
extern const char* const loss;
extern const char* const batch;
}  // namespace grids

const Catalog& catalog() {
  static const Catalog all{{
      {"gates", {&gates::operation()}, grids::gates},
      {"topk", {&topk::operation()}, grids::topk},
      {"scatter",
       {&scatter::permute(), &scatter::combine(), &scatter::global_scatter(),
        &scatter::global_gather(), &scatter::global_round_trip()},
       grids::scatter},
      {"loss", {&train::operation(), &loss::loss_scaler()}, grids::loss},
      {"batch", {&batch::split_train()}, grids::batch},
  }};
  return all;
}

}  // namespace moe
