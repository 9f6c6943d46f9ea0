// One report from several: the parts of one run, or repeats of it.
#pragma once

#include "harness/result/result.hpp"

namespace moe {

// Throws an input error for an overlap, a gap, or reports of different seeds or devices.
Report merge_shards(std::vector<Report> shards);

// Throws an input error unless all are complete, and of the same cases, seed and device.
Report merge_repeats(std::vector<Report> repeats);

// Adds the results of `next`, which has the same cases or some of them. Each case keeps its worst.
void add_repeat(Report& all, Report next);

}  // namespace moe
