#include "suites/common/judging.hpp"
#include "suites/operations/loss_scaler/scaler_rules.hpp"

namespace moe::loss_scaler {
namespace {

// The first rank whose row is not finite, or -1.
int64_t overflowing_rank(const CaseData& data, int64_t step) {
  const double largest = info(DType::kF64).largest;
  for (int64_t rank = 0; rank < std::ssize(data.ranks); ++rank) {
    const Tensor& gradients = data.ranks[rank].inputs.at("gradients");
    const int64_t size = gradients.extent(1);
    if (find_outside(gradients, step * size, (step + 1) * size, -largest, largest)) return rank;
  }
  return -1;
}

}  // namespace

void judge(const CaseData& data, Verdict& verdict) {
  const int64_t steps = data.ranks[0].inputs.at("gradients").extent(0);
  std::vector<int64_t> culprits(steps);
  std::vector<bool> overflowed(steps);
  for (int64_t step = 0; step < steps; ++step) {
    culprits[step] = overflowing_rank(data, step);
    overflowed[step] = culprits[step] >= 0;
  }
  const auto scales = read_scaler(data.attributes).scales(overflowed);
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const auto skipped = read_skipped(data, rank, steps, verdict);
    for (int64_t step = 0; skipped && step < steps; ++step) {
      if ((*skipped)[step] == overflowed[step]) continue;
      verdict.fail("skipped", [&](Failure& failure) {
        failure.message =
            "every rank must skip exactly the steps in which some rank's gradient "
            "holds an infinity or a NaN";
        failure.where = Location::on_rank(data, rank).at("step", step).list();
        failure.got = overflowed[step] ? "applied" : "skipped";
        failure.wanted =
            overflowed[step] ? fmt::format("skipped, for rank {}", culprits[step]) : "applied";
      });
    }
    check_scales(data, rank, scales, verdict);
  }
}

}  // namespace moe::loss_scaler
