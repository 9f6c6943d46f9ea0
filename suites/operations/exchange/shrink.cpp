// The counts must follow the rows, so only the width shrinks in the plain way.
#include "suites/operations/exchange/spec.hpp"

namespace moe::exchange {
namespace {

int64_t local_expert_count(const CaseData& data) {
  return data.ranks[0].inputs.at("local_count").size() / std::ssize(data.ranks);
}

// Where each rank's rows start when they are counted through all ranks, and then their total.
IndexList first_rows(const CaseData& data) {
  IndexList first{0};
  for (const RankData& rank : data.ranks) {
    first.push_back(first.back() + rank.inputs.at(rows_name(input_side(data))).extent(0));
  }
  return first;
}

int64_t total_rows(const CaseData& data) { return first_rows(data).back(); }

// What stays of a case: at first, all of it.
struct Kept {
  explicit Kept(const CaseData& data)
      : ranks(all_indices(std::ssize(data.ranks))),
        local_experts(all_indices(local_expert_count(data))),
        rows(all_indices(total_rows(data))) {}

  IndexList ranks;
  IndexList local_experts;
  IndexList rows;
};

// A row stays only if both of its ranks and its expert do.
void keep_only(CaseData& data, const Kept& kept) {
  const IndexList experts =
      indices_in_blocks(kept.ranks, kept.local_experts, local_expert_count(data));
  const Side side = input_side(data);
  const IndexList first_row = first_rows(data);
  reference::Counts counts = reference::Counts::Zero(std::ssize(kept.ranks), std::ssize(experts));
  std::vector<IndexList> rows_of_rank(data.ranks.size());
  for (const reference::Segment& segment :
       reference::segments(counts_of(data), data.attributes[kLayout])) {
    const auto source = std::ranges::equal_range(kept.ranks, segment.source);
    const auto expert = std::ranges::equal_range(experts, segment.expert);
    if (source.empty() || expert.empty()) continue;
    const int64_t holder = rank_of(segment, side);
    for (int64_t i = 0; i < segment.rows; ++i) {
      const int64_t row = first_of(segment, side) + i;
      if (!std::ranges::binary_search(kept.rows, first_row[holder] + row)) continue;
      rows_of_rank[holder].push_back(row);
      ++counts(source.begin() - kept.ranks.begin(), expert.begin() - experts.begin());
    }
  }
  shrink_ranks().keep(data, kept.ranks);
  for (int64_t rank = 0; rank < std::ssize(kept.ranks); ++rank) {
    Tensors& inputs = data.ranks[rank].inputs;
    IndexList& rows = rows_of_rank[kept.ranks[rank]];
    std::ranges::sort(rows);
    inputs.at(rows_name(side)) = take(inputs.at(rows_name(side)), 0, rows);
    const auto replace = [&](const char* name, const reference::Indices& values) {
      inputs.at(name) = index_tensor(inputs.at(name).dtype(), {values.size()}, values);
    };
    replace("local_count", counts.row(rank));
    if (side == Side::kY) replace("global_count", reference::global_count(counts, rank));
  }
}

template <IndexList Kept::* kPart>
void keep_part(CaseData& data, const IndexList& indices) {
  keep_only(data, changed(Kept(data), kPart, indices));
}

}  // namespace

std::vector<ShrinkStep> shrink_steps(const Operation& operation) {
  return {{"ranks", shrink_ranks().size, keep_part<&Kept::ranks>},
          {"experts a rank", local_expert_count, keep_part<&Kept::local_experts>},
          {"rows", total_rows, keep_part<&Kept::rows>},
          shrink_along(operation, H)};
}

}  // namespace moe::exchange
