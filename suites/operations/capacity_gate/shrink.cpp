#include "suites/common/cuts.hpp"

#include "suites/operations/capacity_gate/spec.hpp"

namespace moe::gates {
namespace {

int64_t expert_count(const CaseData& data) { return shape_of(data.ranks[0].inputs).experts; }
int64_t experts_a_rank(const CaseData& data) { return expert_count(data) / std::ssize(data.ranks); }

void keep_experts(CaseData& data, const Places& kept) {
  keep_along(data, {{"logits", 1}, {"noise", 1}, {"weight", 0}, {"bias", 0}}, kept);
  limit_attribute(data, "k", std::ssize(kept));
}

void keep_local_experts(CaseData& data, const Places& kept) {
  keep_experts(data,
               places_in_blocks(all_places(std::ssize(data.ranks)), kept, experts_a_rank(data)));
}

void keep_ranks_with_their_experts(CaseData& data, const Places& kept) {
  const int64_t each = experts_a_rank(data);
  keep_experts(data, places_in_blocks(kept, all_places(each), each));
  keep_ranks(data, kept);
}

}  // namespace

std::vector<Cut> cuts() {
  return {
      ranks_cut(),
      {"", ranks_cut().size, keep_ranks_with_their_experts},
      attribute_cut("capacity"),
      attribute_cut("min_capacity"),
      per_rank_cut("tokens", {{"logits", 0}, {"x", 0}, {"noise", 0}, {"draw", 0}, {"mask", 0}}),
      {"", [](const CaseData& data) { return data.ranks.size() > 1 ? experts_a_rank(data) : 0; },
       keep_local_experts},
      {"experts", expert_count, keep_experts},
      attribute_cut("k"),
      common_cut("d_model", {{"x", 1}, {"weight", 1}})};
}

}  // namespace moe::gates
