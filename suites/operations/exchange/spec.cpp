// global_scatter, global_gather, and the two back to back.
#include "suites/operations/exchange/spec.hpp"
#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/designs.hpp"
#include "suites/operations/exchange/check.hpp"
#include "suites/operations/exchange/shrink.hpp"

namespace moe::scatter {
namespace {

using reference::Counts;
using reference::Indices;

void check_division(int64_t experts, int64_t ranks) {
  if (experts == 0 || experts % ranks != 0) {
    bad_input("{} experts do not divide among {} ranks", experts, ranks);
  }
}

void check_exchange_axes(const Settings& axes) {
  check_division(axes.integer("experts"), axes.integer("ranks"));
  element_count({axes.integer("ranks"), axes.integer("experts"), axes.integer("most_rows"),
                 axes.integer("hidden")});
}

// Every rank's output has room for all rows.
double exchange_footprint(const Settings& axes) {
  const auto ranks = static_cast<double>(axes.integer("ranks"));
  const double segments = ranks * static_cast<double>(axes.integer("experts"));
  return segments *
         (static_cast<double>(axes.integer("most_rows")) * row_size(axes) * (1 + ranks / 4) + 64);
}

Counts design_counts(const Settings& axes, RandomStream random) {
  const std::string& load = axes.text("load");
  const int64_t ranks = axes.integer("ranks");
  const int64_t experts = axes.integer("experts");
  const int64_t most = axes.integer("most_rows");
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

template <bool kGather>
CaseData generate_exchange(const Settings& axes, const RandomStream& random) {
  const Counts counts =
      rotated(design_counts(axes, random.fork("counts").unsalted()), kGather, random.salt());
  const DType index = parse_dtype(axes.text("index_dtype"));
  CaseData data;
  data.attributes = attributes_among(axes, global_scatter().attributes);
  int64_t earlier_rows = 0;
  for (int64_t rank = 0; rank < counts.rows(); ++rank) {
    Tensors& inputs = data.ranks.emplace_back().inputs;
    const Indices local = counts.row(rank);
    const Indices global = reference::global_count(counts, rank);
    const int64_t rows = (kGather ? global : local).sum();
    inputs.emplace("local_count", index_tensor(index, {local.size()}, local));
    if (kGather) inputs.emplace("global_count", index_tensor(index, {global.size()}, global));
    inputs.emplace(kGather ? "y" : "x",
                   design_rows(axes, rows, earlier_rows, random.fork(fmt::format("rank{}", rank))));
    earlier_rows += rows;
  }
  apply_layout(axes.text("memory"), data);
  return data;
}

void check_exchange_shapes(const CaseData& data, const std::string& rows_name) {
  const Tensors& first = data.ranks.front().inputs;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    for (const auto& [name, tensor] : data.ranks[rank].inputs) {
      const std::string label = data.label(rank, "in." + name);
      if (name != rows_name) {
        require_shape(label, tensor, "[E] on every rank", {{first.at("local_count").size()}});
        require_indices(label, tensor, 0, kMaxElements);
        continue;
      }
      require_dimensions(label, tensor, "[rows, H]", 2);
      require_shape(label, tensor, "[rows, H] with one H on every rank",
                    {{tensor.extent(0), first.at(name).extent(1)}});
      if (tensor.dtype() != first.at(name).dtype()) {
        bad_input("tensor '{}' has the dtype {}, but rank 0's has {}", label,
                  info(tensor.dtype()).name, info(first.at(name).dtype()).name);
      }
    }
  }
  check_experts_and_k(first.at("local_count").size(), 0);
  check_division(first.at("local_count").size(), std::ssize(data.ranks));
}

void check_counts_agree(const CaseData& data, const Counts& counts, size_t rank) {
  const Indices given = read_indices(data.ranks[rank].inputs.at("global_count"));
  const Indices implied = reference::global_count(counts, static_cast<int64_t>(rank));
  const int64_t local_experts = counts.cols() / counts.rows();
  for (int64_t i = 0; i < given.size(); ++i) {
    if (given[i] == implied[i]) continue;
    bad_input("counts disagree: {}[{}] is {}, but {}[{}] is {}",
              data.label(rank, "in.global_count"), i, given[i],
              data.label(i / local_experts, "in.local_count"),
              rank * local_experts + i % local_experts, implied[i]);
  }
}

template <bool kGather>
void check_exchange_inputs(const CaseData& data) {
  const std::string rows_name = kGather ? "y" : "x";
  const std::string count_name = kGather ? "global_count" : "local_count";
  check_exchange_shapes(data, rows_name);
  const Counts counts = counts_of(data);
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    if (kGather) check_counts_agree(data, counts, rank);
    const int64_t counted = read_indices(data.ranks[rank].inputs.at(count_name)).sum();
    const int64_t rows = data.ranks[rank].inputs.at(rows_name).extent(0);
    if (counted != rows) {
      bad_input("'{}' sums to {}, but '{}' has {} rows", data.label(rank, "in." + count_name),
                counted, data.label(rank, "in." + rows_name), rows);
    }
  }
}

// At worst, one rank gets the rows of all.
OutputSpec received_rows(const CaseData& data, const char* from, const char* to, int64_t used) {
  int64_t all = 0;
  for (const RankData& rank : data.ranks) all += rank.inputs.at(from).extent(0);
  const Tensor& sample = data.ranks.front().inputs.at(from);
  return {to, DTypeClass::kAny, sample.dtype(), {all, sample.extent(1)}, true, true, used};
}

std::vector<OutputSpec> scatter_outputs(const CaseData& data, size_t rank) {
  const int64_t experts = data.ranks[rank].inputs.at("local_count").size();
  const int64_t local_experts = experts / std::ssize(data.ranks);
  int64_t rows = 0;
  for (const RankData& source : data.ranks) {
    const Tensor& counts = source.inputs.at("local_count");
    for (int64_t j = 0; j < local_experts; ++j) {
      rows += counts.integer(static_cast<int64_t>(rank) * local_experts + j);
    }
  }
  return {{"global_count", DTypeClass::kInteger, DType::kI64, {experts}},
          received_rows(data, "x", "y", rows)};
}

std::vector<OutputSpec> gather_outputs(const CaseData& data, size_t rank) {
  return {
      received_rows(data, "y", "x", read_indices(data.ranks[rank].inputs.at("local_count")).sum())};
}

std::vector<OutputSpec> round_trip_outputs(const CaseData& data, size_t rank) {
  std::vector<OutputSpec> specs = scatter_outputs(data, rank);
  const Tensor& x = data.ranks[rank].inputs.at("x");
  specs.push_back({"x", DTypeClass::kAny, x.dtype(), x.shape(), true, true});
  return specs;
}

// nccl-tests gives an all-to-all the larger of what a rank sends and receives as its size.
template <auto kOutputs, int kExchanges>
Traffic exchange_traffic(const CaseData& data, size_t rank) {
  const Tensors& inputs = data.ranks[rank].inputs;
  const std::vector<OutputSpec> outputs = kOutputs(data, rank);
  const auto sent = static_cast<double>(inputs.at(inputs.contains("x") ? "x" : "y").bytes().size());
  const double received =
      whole_tensors({}, {*std::ranges::find(outputs, true, &OutputSpec::keeps_dtype)}).bytes;
  const auto ranks = static_cast<double>(data.ranks.size());
  // A round trip reads again what it received.
  return {whole_tensors(inputs, outputs).bytes + (kExchanges - 1) * received,
          kExchanges * std::max(sent, received), (ranks - 1) / ranks};
}

}  // namespace

const Operation& global_scatter() {
  static const Operation described{
      .name = "global_scatter",
      .attributes = {ranks_field(), exchange_layout_field()},
      .inputs = {{"x", DTypeClass::kAny}, {"local_count", DTypeClass::kInteger}},
      .axes = {ranks_field(), experts_axis(), hidden_axis().mandatory(),
               Field::integer("most_rows", 1, 1 << 24).by_default(3), exchange_layout_field(),
               Field::choice("load", {"positive", "zeros", "idle_sender", "idle_receiver",
                                      "idle_rank", "one_expert", "unequal", "zipf", "empty"}),
               any_dtype_axis(), index_dtype_axis("i64"), layout_axis("memory"), row_design_axis()},
      .how_axes = {"memory"},
      .check_axes = check_exchange_axes,
      .footprint = exchange_footprint,
      .generate = generate_exchange<false>,
      .check_inputs = check_exchange_inputs<false>,
      .outputs = scatter_outputs,
      .judge = judge_scatter,
      .traffic = exchange_traffic<scatter_outputs, 1>,
      .cuts = exchange_cuts,
      .communicates = [](const CaseData&) { return true; },
  };
  return described;
}

const Operation& global_gather() {
  static const Operation described = [] {
    Operation gather = global_scatter();
    gather.name = "global_gather";
    gather.inputs = {{"y", DTypeClass::kAny},
                     {"local_count", DTypeClass::kInteger},
                     {"global_count", DTypeClass::kInteger}};
    gather.generate = generate_exchange<true>;
    gather.check_inputs = check_exchange_inputs<true>;
    gather.outputs = gather_outputs;
    gather.judge = judge_gather;
    gather.traffic = exchange_traffic<gather_outputs, 1>;
    return gather;
  }();
  return described;
}

const Operation& global_round_trip() {
  static const Operation described = [] {
    Operation round_trip = global_scatter();
    round_trip.name = "global_round_trip";
    round_trip.outputs = round_trip_outputs;
    round_trip.traffic = exchange_traffic<round_trip_outputs, 2>;
    round_trip.judge = judge_round_trip;
    return round_trip;
  }();
  return described;
}

}  // namespace moe::scatter
