#include "suites/operations/loss_scaler/scaler_rules.hpp"

#include "suites/common/judging.hpp"

namespace moe::loss_scaler {

std::optional<std::vector<bool>> read_skipped(const CaseData& data, size_t rank, int64_t steps,
                                              Verdict& verdict) {
  std::vector<bool> skipped(steps);
  const Tensor* flags = find(data.ranks[rank].outputs, "skipped");
  for (int64_t step = 0; flags != nullptr && step < steps; ++step) {
    const int64_t flag = flags->integer(step);
    skipped[step] = flag != 0;
    // An all-reduce may leave the sum of the ranks' flags. Other values mean unwritten memory.
    if (flag >= 0 && flag <= (flags->dtype() == DType::kBool ? 1 : std::ssize(data.ranks)))
      continue;
    verdict.fail("skipped", [&](Failure& failure) {
      failure.message = "skipped must hold flags";
      failure.where = Location::on_rank(data, rank).at("step", step).list();
      failure.got = std::to_string(flag);
      failure.wanted = "0 or 1";
    });
    return std::nullopt;
  }
  return skipped;
}

void check_scales(const CaseData& data, size_t rank, const std::vector<reference::Bounded>& scales,
                  Verdict& verdict) {
  const Tensor* tensor = find(data.ranks[rank].outputs, "scale");
  if (tensor == nullptr) return;
  FloatOutput output(*tensor, "scale",
                     fmt::format("the scale must follow the rules of the scaler '{}'",
                                 kScaler.spelling(data.attributes[kScaler])),
                     verdict);
  for (int64_t step = 0; step < std::ssize(scales); ++step) {
    output.check(step, scales[step], Location::on_rank(data, rank).at("step", step));
  }
}

void check_ranks_agree(const CaseData& data, const char* output,
                       const std::vector<bool>& ignored_steps, Verdict& verdict) {
  const Tensor* first = nullptr;
  size_t first_rank = 0;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensor* own = find(data.ranks[rank].outputs, output);
    if (own == nullptr) continue;
    if (first == nullptr) std::tie(first, first_rank) = std::pair(own, rank);
    for (int64_t i = 0; own != first && i < own->size(); ++i) {
      const int64_t per_step = own->size() / own->extent(0);
      if (i / per_step < std::ssize(ignored_steps) && ignored_steps[i / per_step]) continue;
      if (std::bit_cast<uint64_t>(own->real(i)) == std::bit_cast<uint64_t>(first->real(i)))
        continue;
      verdict.fail("ranks_agree", [&](Failure& failure) {
        failure.message = fmt::format("'{}' must have the same bits on every rank", output);
        const Location step = Location::on_rank(data, rank).at("step", i / per_step);
        failure.where = (per_step > 1 ? step.at("element", i % per_step) : step).list();
        failure.got = number(own->real(i));
        failure.wanted = fmt::format("{}, as on rank {}", number(first->real(i)), first_rank);
      });
    }
  }
}

}  // namespace moe::loss_scaler
