#pragma once

#include "reference/bounds/bounded.hpp"

namespace moe::reference {

// Sets `results` to exp(z - shift), within 1e-14 of its size, and returns their sum. No argument
// may be past ±700. Judging spends most of its time here, so it is faster than Eigen's exp.
double exponentials(const Row& z, double shift, Row& results);

}  // namespace moe::reference
