#include "suites/common/cuts.hpp"

#include "suites/operations/topk_select/spec.hpp"

namespace moe::topk {
namespace {

Along expert_dimensions() { return {{"logits", 1}, {"bias", -1}}; }

int64_t expert_count(const CaseData& data) {
  return extent_along(data.ranks[0].inputs, expert_dimensions());
}

int64_t group_count(const CaseData& data) { return data.attributes.integer("groups"); }
int64_t group_size(const CaseData& data) { return expert_count(data) / group_count(data); }

void keep_experts(CaseData& data, const Places& kept) {
  keep_along(data, expert_dimensions(), kept);
  limit_attribute(data, "k", top_groups(data.attributes) * group_size(data));
}

void keep_groups(CaseData& data, const Places& kept) {
  const int64_t size = group_size(data);
  data.attributes.set("groups", std::ssize(kept));
  limit_attribute(data, "top_groups", std::ssize(kept));
  keep_experts(data, places_in_blocks(kept, all_places(size), size));
}

void keep_within_groups(CaseData& data, const Places& kept) {
  keep_experts(data, places_in_blocks(all_places(group_count(data)), kept, group_size(data)));
}

}  // namespace

std::vector<Cut> cuts() {
  return {ranks_cut(),
          per_rank_cut("tokens", {{"logits", 0}}),
          {"groups", group_count, keep_groups},
          {"", [](const CaseData& data) { return group_count(data) > 1 ? group_size(data) : 0; },
           keep_within_groups},
          {"experts", expert_count, keep_experts},
          attribute_cut("k"),
          attribute_cut("top_groups")};
}

}  // namespace moe::topk
