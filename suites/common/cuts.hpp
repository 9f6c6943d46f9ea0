// Ways to make a case smaller, which several operations share.
#pragma once

#include "harness/cases/operation.hpp"

namespace moe {

using Places = std::vector<int64_t>;

// Inputs, each with one of its dimensions, where -1 is the last. Absent inputs are passed over.
using Along = std::vector<std::pair<std::string, int>>;

int64_t extent_along(const Tensors& inputs, const Along& along);
void keep_along(Tensors& inputs, const Along& along, const Places& kept);
void keep_along(CaseData& data, const Along& along, const Places& kept);

// Renumbers the values of an index tensor after a cut. Those that were left out become -1.
Tensor renumber(const Tensor& indices, const Places& kept);

// Of consecutive blocks of `width` places: the places `within` each of the `blocks`.
Places places_in_blocks(const Places& blocks, const Places& within, int64_t width);
Places all_places(int64_t count);

// Lowers the attribute to `most`, if it is set and above that.
void limit_attribute(CaseData& data, const char* name, int64_t most);

void keep_ranks(CaseData& data, const Places& kept);

// The same places on every rank.
Cut common_cut(std::string name, const Along& along);
// Each rank has its own number of these. Their places are counted through all ranks.
Cut per_rank_cut(std::string name, const Along& along);
Cut attribute_cut(const std::string& name);
Cut ranks_cut();

}  // namespace moe
