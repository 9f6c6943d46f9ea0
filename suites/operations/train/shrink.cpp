#include "suites/common/cuts.hpp"

#include <numeric>

#include "suites/operations/loss_scaler/scaler_rules.hpp"
#include "suites/operations/train/spec.hpp"

namespace moe::train {
namespace {

Along sample_dimension(int dimension) { return {{"x", dimension}, {"labels", dimension}}; }

void keep_samples(CaseData& data, const Places& kept) {
  keep_along(data, sample_dimension(2), kept);
  data.attributes.set("serialization",
                      std::gcd(data.attributes.integer("serialization"), std::ssize(kept)));
}

void keep_classes(CaseData& data, const Places& kept) {
  keep_along(data, {{"weight", 0}}, kept);
  for (RankData& rank : data.ranks) {
    Tensor& labels = rank.inputs.at("labels");
    labels = renumber(labels, kept);
  }
}

}  // namespace

std::vector<Cut> cuts() {
  return {ranks_cut(),
          scaler_cut("window"),
          common_cut("steps", sample_dimension(0)),
          common_cut("micro-batches", sample_dimension(1)),
          {"samples", common_cut("", sample_dimension(2)).size, keep_samples},
          common_cut("outputs", sample_dimension(3)),
          common_cut("width", {{"x", 4}, {"weight", 1}}),
          {"classes", common_cut("", {{"weight", 0}}).size, keep_classes},
          attribute_cut("serialization"),
          scaler_cut("hysteresis")};
}

}  // namespace moe::train
