#pragma once

#include "reference/loss_scaler/loss_scaler.hpp"
#include "suites/common/contract.hpp"

namespace moe::loss_scaler {

using Scaler = reference::LossScaler::Kind;

inline constexpr int64_t kMaxSteps = int64_t{1} << 24;

// `train` has these attributes too.
inline const auto kScaler =
    Field::enumeration<Scaler>(
        "scaler",
        {{"static", Scaler::kStatic}, {"torch", Scaler::kTorch}, {"deepspeed", Scaler::kDeepSpeed}})
        .means("how the scale changes");
// Its sign is checked later, to say why it matters.
inline const auto kLossScale = Field::real("loss_scale", -std::numeric_limits<float>::max())
                                   .by_default(1.0)
                                   .means("the first scale, which must be positive");
inline const auto kWindow = Field::integer("window", 1, INT32_MAX)
                                .by_default(1000)
                                .means("the clean steps between doublings");
inline const auto kHysteresis = Field::integer("hysteresis", 1, INT32_MAX)
                                    .by_default(1)
                                    .means("the overflows that it takes to halve the scale");
inline const auto kMinScale =
    Field::real("min_scale", 0).by_default(0.0).means("the scale's floor");
inline const std::vector<Field> kScalerAttributes{kScaler, kLossScale, kWindow, kHysteresis,
                                                  kMinScale};

inline const auto kSteps = Field::integer("steps", 0, kMaxSteps).mandatory().means("S");
inline const auto kSize = Field::integer("size", 0, kMaxTokens).mandatory().means("N");
inline const auto kInput =
    Field::choice("input", {"normal", "largest"}).means("`largest` is finite, but overflows a sum");
inline const auto kOverflows =
    Field::choice("overflows", {"random", "none", "all", "bursts", "alternate"})
        .means("the steps that overflow");
inline const auto kPosition =
    Field::choice("position", {"random", "last"}).means("the element that overflows");
inline const auto kIdleRank = Field::flag("idle_rank").means("rank 0 has no gradients");

inline const Size S = Size{"S", "steps"}.equal_on_all_ranks().at_most(kMaxSteps);
inline const Size kScaleCount{.symbol = "S+1",
                              .formula = [](const Sizes& sizes) { return sizes[S] + 1; }};

// Throws an input error for a scale that is not positive, or lies below its own floor.
reference::LossScaler read_scaler(const Settings& attributes);

// For a count that a static scaler ignores.
ShrinkStep shrink_if_dynamic(const Setting<int64_t>& attribute);

void generate_inputs(const Settings& axes, const RandomStream& random, CaseData& data);
void judge(const CaseData& data, Verdict& verdict);

}  // namespace moe::loss_scaler
