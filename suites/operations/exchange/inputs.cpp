#include "suites/common/designs.hpp"
#include "suites/operations/exchange/spec.hpp"

namespace moe::exchange {
namespace {

using reference::Counts;
using reference::Indices;

Counts design_counts(const Settings& axes, RandomStream random) {
  const std::string& load = axes[kLoad];
  const int64_t ranks = axes[kRanks];
  const int64_t experts = axes[kExperts];
  const int64_t most = axes[kMostRows];
  RandomStream holes = random.fork("holes");
  return Counts::NullaryExpr(
      ranks, experts, [&](Eigen::Index source, Eigen::Index expert) -> int64_t {
        const int64_t owner = expert / (experts / ranks);
        const int64_t rows = 1 + random.below(source * experts + expert, most);
        if (load == "zeros") return holes.below(source * experts + expert, 2) * rows;
        if (load == "idle_sender") return source == 0 ? 0 : rows;
        if (load == "idle_receiver") return owner == ranks - 1 ? 0 : rows;
        if (load == "idle_rank") return source == ranks / 2 || owner == ranks / 2 ? 0 : rows;
        if (load == "one_expert") return expert == experts / 2 ? rows : 0;
        if (load == "unequal") return rows * (source + 1) / ranks;
        if (load == "zipf") return (most + expert) / (expert + 1);
        return load == "empty" ? 0 : rows;
      });
}

// Other counts, under which every rank's input has as many rows as before: a scatter's rows go to
// other owners, and a gather's to other sources.
Counts rotated(const Counts& counts, bool gathers, int64_t steps) {
  const int64_t ranks = counts.rows();
  const int64_t each = counts.cols() / ranks;
  return Counts::NullaryExpr(ranks, counts.cols(), [&](Eigen::Index source, Eigen::Index expert) {
    const int64_t owner = (expert / each + (gathers ? 0 : steps)) % ranks;
    return counts((source + (gathers ? steps : 0)) % ranks, owner * each + (expert + steps) % each);
  });
}

}  // namespace

void generate_inputs(Side side, const Settings& axes, const RandomStream& random, CaseData& data) {
  const bool gathers = side == Side::kY;
  const Counts counts =
      rotated(design_counts(axes, random.fork("counts").unsalted()), gathers, random.salt());
  const DType index = axes[kCountDType];
  int64_t earlier_rows = 0;
  for (int64_t rank = 0; rank < counts.rows(); ++rank) {
    Tensors& inputs = data.ranks[rank].inputs;
    const Indices local = counts.row(rank);
    const Indices global = reference::global_count(counts, rank);
    const int64_t rows = (gathers ? global : local).sum();
    inputs.emplace("local_count", index_tensor(index, {local.size()}, local));
    if (gathers) inputs.emplace("global_count", index_tensor(index, {global.size()}, global));
    inputs.emplace(rows_name(side),
                   design_rows(axes, rows, earlier_rows, random.fork(fmt::format("rank{}", rank))));
    earlier_rows += rows;
  }
  apply_layout(axes[kMemory], data);
}

}  // namespace moe::exchange
