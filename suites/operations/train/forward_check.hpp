#pragma once

#include "suites/operations/train/trajectory.hpp"

namespace moe::train {

// What `losses` may hold for these rows.
reference::Bounded legal_loss(const Problem& problem, const Step::Losses& losses);

// The outputs probs, losses and scaled_loss of one step, on every rank.
void check_forward(const Problem& problem, const Step& step, Verdict& verdict);

}  // namespace moe::train
