#include "suites/operations/loss_scaler/scaler_rules.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/cuts.hpp"
#include "suites/common/judging.hpp"

namespace moe::train {
namespace {

Field scaler_field() { return Field::choice("scaler", {"static", "torch", "deepspeed"}); }

}  // namespace

std::vector<Field> scaler_attributes() {
  // The scale's sign is checked later, to say why it matters.
  const double most = std::numeric_limits<float>::max();
  return {scaler_field(), Field::real("loss_scale", -most, most).by_default(1.0),
          Field::integer("window", 1, INT32_MAX).by_default(1000),
          Field::integer("hysteresis", 1, INT32_MAX).by_default(1),
          Field::real("min_scale", 0).by_default(0.0)};
}

reference::LossScaler read_scaler(const Settings& attributes) {
  using Kind = reference::LossScaler::Kind;
  const reference::LossScaler scaler{
      chosen<Kind>(attributes, scaler_field()), attributes.real("loss_scale"),
      attributes.integer("window"), attributes.integer("hysteresis"), attributes.real("min_scale")};
  if (scaler.first_scale < std::numeric_limits<float>::min()) {
    bad_input("loss_scale is {}; it must be positive, and no subnormal in f32", scaler.first_scale);
  }
  if (scaler.kind != Kind::kStatic && scaler.first_scale < scaler.min_scale) {
    bad_input("loss_scale {} is below min_scale {}", scaler.first_scale, scaler.min_scale);
  }
  return scaler;
}

Cut scaler_cut(const std::string& attribute) {
  Cut cut = attribute_cut(attribute);
  cut.size = [attribute](const CaseData& data) {
    return data.attributes.text("scaler") == "static" ? 0 : data.attributes.integer(attribute);
  };
  return cut;
}

std::vector<OutputSpec> scaler_outputs(int64_t steps, bool required) {
  return {{"skipped", DTypeClass::kFlag, DType::kBool, {steps}, required},
          {"scale", DTypeClass::kFloat, DType::kF32, {steps + 1}, required}};
}

std::optional<std::vector<bool>> read_skipped(const CaseData& data, size_t rank, int64_t steps,
                                              Verdict& verdict) {
  std::vector<bool> skipped(steps);
  const Tensor* flags = find(data.ranks[rank].outputs, "skipped");
  for (int64_t step = 0; flags != nullptr && step < steps; ++step) {
    const int64_t flag = flags->integer(step);
    skipped[step] = flag != 0;
    // A sum of the ranks' flags is a flag too, but memory that was never written is not.
    if (flag >= 0 && flag <= (flags->dtype() == DType::kBool ? 1 : std::ssize(data.ranks)))
      continue;
    verdict.fail("skipped", [&](Failure& failure) {
      failure.message = "skipped must hold flags";
      failure.where = Place::on_rank(data, rank).at("step", step).list();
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
                                 data.attributes.text("scaler")),
                     verdict);
  for (int64_t step = 0; step < std::ssize(scales); ++step) {
    output.check(step, scales[step], Place::on_rank(data, rank).at("step", step));
  }
}

void check_ranks_agree(const CaseData& data, const char* output,
                       const std::vector<bool>& free_steps, Verdict& verdict) {
  const Tensor* first = nullptr;
  size_t first_rank = 0;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensor* own = find(data.ranks[rank].outputs, output);
    if (own == nullptr) continue;
    if (first == nullptr) std::tie(first, first_rank) = std::pair(own, rank);
    for (int64_t i = 0; own != first && i < own->size(); ++i) {
      const int64_t per_step = own->size() / own->extent(0);
      if (i / per_step < std::ssize(free_steps) && free_steps[i / per_step]) continue;
      if (std::bit_cast<uint64_t>(own->real(i)) == std::bit_cast<uint64_t>(first->real(i)))
        continue;
      verdict.fail("ranks_agree", [&](Failure& failure) {
        failure.message = fmt::format("'{}' must have the same bits on every rank", output);
        const Place step = Place::on_rank(data, rank).at("step", i / per_step);
        failure.where = (per_step > 1 ? step.at("element", i % per_step) : step).list();
        failure.got = number(own->real(i));
        failure.wanted = fmt::format("{}, as on rank {}", number(first->real(i)), first_rank);
      });
    }
  }
}

}  // namespace moe::train
