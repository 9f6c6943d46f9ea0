#include "suites/operations/exchange/shrink.hpp"

#include "suites/common/contract.hpp"
#include "suites/common/cuts.hpp"
#include "suites/operations/exchange/check.hpp"

namespace moe::scatter {
namespace {

void keep_permuted_experts(CaseData& data, const Places& kept) {
  for (RankData& rank : data.ranks) {
    Tensor& local = rank.inputs.at(rank.inputs.contains("expert_map") ? "expert_map" : "ids");
    local = renumber(local, kept);
  }
  data.attributes.set("experts", std::ssize(kept));
}

void keep_combined_rows(CaseData& data, const Places& kept) {
  keep_along(data, {{"rows", 0}}, kept);
  for (RankData& rank : data.ranks) {
    Tensor& map = rank.inputs.at("row_of_route");
    map = renumber(map, kept);
  }
}

Along exchanged_rows() { return {{"x", 0}, {"y", 0}}; }

int64_t exchanged_experts(const CaseData& data) {
  return data.ranks[0].inputs.at("local_count").size();
}

int64_t local_expert_count(const CaseData& data) {
  return exchanged_experts(data) / std::ssize(data.ranks);
}

// Keeps those of the `rows`, counted through all ranks, that go between the kept ranks and to the
// kept local experts. The counts follow.
void keep_exchange(CaseData& data, const Places& ranks, const Places& local_experts,
                   const Places& rows) {
  const Places experts = places_in_blocks(ranks, local_experts, local_expert_count(data));
  const bool gathers = data.ranks[0].inputs.contains("y");
  Places first_row{0};
  for (const RankData& rank : data.ranks) {
    first_row.push_back(first_row.back() + extent_along(rank.inputs, exchanged_rows()));
  }
  reference::Counts counts = reference::Counts::Zero(std::ssize(ranks), std::ssize(experts));
  std::vector<Places> kept(data.ranks.size());
  const auto layout = chosen<reference::ExchangeLayout>(data.attributes, exchange_layout_field());
  for (const reference::Segment& segment : reference::segments(counts_of(data), layout)) {
    const auto source = std::ranges::equal_range(ranks, segment.source);
    const auto expert = std::ranges::equal_range(experts, segment.expert);
    if (source.empty() || expert.empty()) continue;
    const int64_t holder = gathers ? segment.owner : segment.source;
    const int64_t first = gathers ? segment.first_in_y : segment.first_in_x;
    for (int64_t row = first; row < first + segment.rows; ++row) {
      if (!std::ranges::binary_search(rows, first_row[holder] + row)) continue;
      kept[holder].push_back(row);
      ++counts(source.begin() - ranks.begin(), expert.begin() - experts.begin());
    }
  }
  for (int64_t place = 0; place < std::ssize(ranks); ++place) {
    Tensors& inputs = data.ranks[ranks[place]].inputs;
    std::ranges::sort(kept[ranks[place]]);
    keep_along(inputs, exchanged_rows(), kept[ranks[place]]);
    const auto replace = [&](const char* name, const reference::Indices& values) {
      inputs.at(name) = index_tensor(inputs.at(name).dtype(), {values.size()}, values);
    };
    replace("local_count", counts.row(place));
    if (gathers) replace("global_count", reference::global_count(counts, place));
  }
  keep_ranks(data, ranks);
}

}  // namespace

std::vector<Cut> permute_cuts() {
  return {ranks_cut(),
          per_rank_cut("tokens", {{"ids", 0}, {"x", 0}}),
          common_cut("k", {{"ids", 1}}),
          {"experts", attribute_cut("experts").size, keep_permuted_experts},
          common_cut("hidden", {{"x", 1}}),
          attribute_cut("align")};
}

std::vector<Cut> combine_cuts() {
  return {ranks_cut(),
          per_rank_cut("tokens", {{"row_of_route", 0}, {"weights", 0}}),
          common_cut("k", {{"row_of_route", 1}, {"weights", 1}}),
          {"rows", common_cut("", {{"rows", 0}}).size, keep_combined_rows},
          common_cut("hidden", {{"rows", 1}})};
}

std::vector<Cut> exchange_cuts() {
  const std::array sizes{ranks_cut().size, decltype(Cut::size)(local_expert_count),
                         per_rank_cut("", exchanged_rows()).size};
  const auto cut = [&](const char* name, size_t which) {
    return Cut{name, sizes[which], [sizes, which](CaseData& data, const Places& kept) {
                 const auto places = [&](size_t i) {
                   return i == which ? kept : all_places(sizes[i](data));
                 };
                 keep_exchange(data, places(0), places(1), places(2));
               }};
  };
  return {cut("ranks", 0), cut("experts a rank", 1), cut("rows", 2),
          common_cut("hidden", {{"x", 1}, {"y", 1}})};
}

}  // namespace moe::scatter
