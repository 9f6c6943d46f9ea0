#include "suites/common/cuts.hpp"

#include <numeric>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

size_t dimension_of(const Tensor& tensor, int dimension) {
  return dimension < 0 ? tensor.shape().size() - 1 : dimension;
}

}  // namespace

int64_t extent_along(const Tensors& inputs, const Along& along) {
  for (const auto& [name, dimension] : along) {
    const Tensor* tensor = find(inputs, name);
    if (tensor != nullptr) return tensor->extent(dimension_of(*tensor, dimension));
  }
  return 0;
}

void keep_along(Tensors& inputs, const Along& along, const Places& kept) {
  for (const auto& [name, dimension] : along) {
    const auto input = inputs.find(name);
    if (input == inputs.end()) continue;
    input->second = take(input->second, dimension_of(input->second, dimension), kept);
  }
}

void keep_along(CaseData& data, const Along& along, const Places& kept) {
  for (RankData& rank : data.ranks) keep_along(rank.inputs, along, kept);
}

Tensor renumber(const Tensor& indices, const Places& kept) {
  Tensor renumbered(indices.dtype(), indices.shape());
  for (int64_t i = 0; i < indices.size(); ++i) {
    const auto found = std::ranges::equal_range(kept, indices.integer(i));
    if (found.empty() && info(indices.dtype()).code == MOE_UINT) bad_input("it cannot hold -1");
    renumbered.set(i, found.empty() ? -1 : static_cast<double>(found.begin() - kept.begin()));
  }
  return renumbered;
}

Places places_in_blocks(const Places& blocks, const Places& within, int64_t width) {
  Places places;
  for (const int64_t block : blocks) {
    for (const int64_t place : within) places.push_back(block * width + place);
  }
  return places;
}

Places all_places(int64_t count) {
  Places places(count);
  std::iota(places.begin(), places.end(), 0);
  return places;
}

void limit_attribute(CaseData& data, const char* name, int64_t most) {
  if (!data.attributes.has(name)) return;
  data.attributes.set(name, std::min(data.attributes.integer(name), most));
}

void keep_ranks(CaseData& data, const Places& kept) {
  std::vector<RankData> ranks;
  for (const int64_t rank : kept) ranks.push_back(data.ranks[rank]);
  data.ranks = std::move(ranks);
  data.attributes.set("ranks", std::ssize(kept));
}

Cut common_cut(std::string name, const Along& along) {
  return {std::move(name),
          [along](const CaseData& data) { return extent_along(data.ranks[0].inputs, along); },
          [along](CaseData& data, const Places& kept) { keep_along(data, along, kept); }};
}

Cut per_rank_cut(std::string name, const Along& along) {
  const auto size = [along](const CaseData& data) {
    int64_t total = 0;
    for (const RankData& rank : data.ranks) total += extent_along(rank.inputs, along);
    return total;
  };
  const auto keep = [along](CaseData& data, const Places& kept) {
    auto next = kept.begin();
    int64_t first = 0;
    for (RankData& rank : data.ranks) {
      const int64_t end = first + extent_along(rank.inputs, along);
      Places own;
      for (; next != kept.end() && *next < end; ++next) own.push_back(*next - first);
      keep_along(rank.inputs, along, own);
      first = end;
    }
  };
  return {std::move(name), size, keep};
}

Cut attribute_cut(const std::string& name) {
  return {name,
          [name](const CaseData& data) {
            return data.attributes.has(name) ? data.attributes.integer(name) : 0;
          },
          nullptr, [name](CaseData& data, int64_t size) { data.attributes.set(name, size); }};
}

Cut ranks_cut() {
  return {"ranks", [](const CaseData& data) { return std::ssize(data.ranks); }, keep_ranks};
}

}  // namespace moe
