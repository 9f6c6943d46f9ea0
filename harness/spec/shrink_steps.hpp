// Ways to make a failing case smaller.
#pragma once

#include "harness/spec/size.hpp"

namespace moe {

using IndexList = std::vector<int64_t>;

// Leaves out some of one kind of thing. The result may break the contract, and is then not used.
struct ShrinkStep {
  std::string name;  // such as "tokens"; empty if another step's size says the same
  std::function<int64_t(const CaseData&)> size;
  // `kept` ascends, and is not empty. May throw an input error.
  std::function<void(CaseData&, const IndexList& kept)> keep;
  // In place of `keep`, for a plain number.
  std::function<void(CaseData&, int64_t size)> lower = nullptr;

  // This step, followed by a repair, such as an attribute that must stay within the new size.
  ShrinkStep then(const std::function<void(CaseData&)>& repair) const;
};

// Ranks, and then each size in the inputs' shapes.
std::vector<ShrinkStep> plain_shrink_steps(const Operation& operation);

// Cuts every input that has the size, and renumbers the indices into it. A size that is split
// among ranks is counted through all of them.
ShrinkStep shrink_along(const Operation& operation, const Size& size);
ShrinkStep shrink_attribute(const Setting<int64_t>& attribute);
ShrinkStep shrink_ranks();

// Lowers the attribute to `most`, if it is set and above that.
void limit_attribute(CaseData& data, const Setting<int64_t>& attribute, int64_t most);

IndexList all_indices(int64_t count);
// Of consecutive blocks of `width` indices: those `within` each of the `blocks`.
IndexList indices_in_blocks(const IndexList& blocks, const IndexList& within, int64_t width);

}  // namespace moe
