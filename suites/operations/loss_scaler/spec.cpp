#include "suites/operations/loss_scaler/spec.hpp"

#include "harness/core/errors.hpp"
#include "suites/common/contract.hpp"
#include "suites/common/cuts.hpp"
#include "suites/common/designs.hpp"
#include "suites/common/judging.hpp"
#include "suites/operations/loss_scaler/scaler_rules.hpp"

namespace moe::loss {
namespace {

bool overflows(const std::string& pattern, int64_t step, RandomStream& random) {
  if (pattern == "random") return random.below(step, 4) == 0;
  // Three in a row outlast a hysteresis, and the nine clean steps after them a window.
  if (pattern == "bursts") return step % 12 < 3;
  return pattern == "all" || (pattern == "alternate" && step % 2 == 0);
}

CaseData generate_gradients(const Settings& axes, const RandomStream& random) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::array spoilers{kInfinity, -kInfinity, std::nan("")};
  const DType dtype = parse_dtype(axes.text("dtype"));
  const int64_t size = axes.integer("size");
  const int64_t ranks = axes.integer("ranks");
  const bool largest = axes.text("input") == "largest";
  const bool last = axes.text("position") == "last";
  RandomStream steps = random.fork("steps");
  RandomStream places = random.fork("places");

  CaseData data;
  data.attributes = attributes_among(axes, loss_scaler().attributes);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    RandomStream values = random.fork(fmt::format("rank{}", rank));
    const double top = format_of(dtype).largest;
    const int64_t own_size = axes.flag("idle_rank") && rank == 0 ? 0 : size;
    Tensor gradients =
        generate(dtype, {axes.integer("steps"), own_size},
                 [&](int64_t s, int64_t i) { return largest ? top : values.bell(s * size + i); });
    for (int64_t step = 0; own_size > 0 && step < axes.integer("steps"); ++step) {
      const int64_t place = last ? ranks * size - 1 : places.below(step, ranks * size);
      if (!overflows(axes.text("overflows"), step, steps) || place / size != rank) continue;
      gradients.set(step * size + place % size, spoilers[step % 3]);
    }
    data.ranks.emplace_back().inputs = {{"gradients", gradients}};
  }
  apply_layout(axes.text("memory"), data);
  return data;
}

void check_gradients(const CaseData& data) {
  train::read_scaler(data.attributes);
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensor& gradients = data.ranks[rank].inputs.at("gradients");
    const std::string label = data.label(rank, "in.gradients");
    require_dimensions(label, gradients, "[S, N]", 2);
    const int64_t steps = data.ranks[0].inputs.at("gradients").extent(0);
    require_shape(label, gradients, "[S, N], with rank 0's S", {{steps, gradients.extent(1)}});
    if (steps > train::kMaxSteps) {
      bad_input("{} steps are past the limit of {}", steps, train::kMaxSteps);
    }
  }
}

std::vector<OutputSpec> outputs_of_scaler(const CaseData& data, size_t rank) {
  return train::scaler_outputs(data.ranks[rank].inputs.at("gradients").extent(0), true);
}

// The first rank whose row is not finite, or -1.
int64_t overflowing_rank(const CaseData& data, int64_t step) {
  std::array<double, 1024> chunk;
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const Tensor& gradients = data.ranks[rank].inputs.at("gradients");
    const int64_t size = gradients.extent(1);
    for (int64_t done = 0; done < size; done += std::ssize(chunk)) {
      const std::span values(chunk.data(), std::min<size_t>(chunk.size(), size - done));
      gradients.read(step * size + done, values);
      if (std::ranges::any_of(values, [](double g) { return !std::isfinite(g); })) {
        return static_cast<int64_t>(rank);
      }
    }
  }
  return -1;
}

void judge_scaler(const CaseData& data, Verdict& verdict) {
  const int64_t steps = data.ranks[0].inputs.at("gradients").extent(0);
  std::vector<int64_t> culprits(steps);
  std::vector<bool> overflowed(steps);
  for (int64_t step = 0; step < steps; ++step) {
    culprits[step] = overflowing_rank(data, step);
    overflowed[step] = culprits[step] >= 0;
  }
  const auto scales = train::read_scaler(data.attributes).scales(overflowed);
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    const auto skipped = train::read_skipped(data, rank, steps, verdict);
    for (int64_t step = 0; skipped && step < steps; ++step) {
      if ((*skipped)[step] == overflowed[step]) continue;
      verdict.fail("skipped", [&](Failure& failure) {
        failure.message =
            "every rank must skip exactly the steps in which some rank's gradient "
            "holds an infinity or a NaN";
        failure.where = Place::on_rank(data, rank).at("step", step).list();
        failure.got = overflowed[step] ? "applied" : "skipped";
        failure.wanted =
            overflowed[step] ? fmt::format("skipped, for rank {}", culprits[step]) : "applied";
      });
    }
    train::check_scales(data, rank, scales, verdict);
  }
}

std::vector<Cut> scaler_cuts() {
  return {ranks_cut(), train::scaler_cut("window"), common_cut("steps", {{"gradients", 0}}),
          common_cut("size", {{"gradients", 1}}), train::scaler_cut("hysteresis")};
}

}  // namespace

const Operation& loss_scaler() {
  static const Operation described{
      .name = "loss_scaler",
      .attributes = concatenate(train::scaler_attributes(), {ranks_field()}),
      .inputs = {{"gradients"}},
      .axes = concatenate(
          {Field::integer("steps", 0, train::kMaxSteps).mandatory(),
           Field::integer("size", 0, kMaxTokens).mandatory(), float_dtype_axis("dtype"),
           Field::choice("input", {"normal", "largest"}),
           Field::choice("overflows", {"random", "none", "all", "bursts", "alternate"}),
           Field::choice("position", {"random", "last"}), layout_axis("memory")},
          concatenate(train::scaler_attributes(), {ranks_field(), Field::flag("idle_rank")})),
      .how_axes = {"memory"},
      .check_axes =
          [](const Settings& axes) {
            train::read_scaler(axes);
            element_count({axes.integer("steps"), axes.integer("size")});
            if (axes.integer("size") * axes.integer("ranks") > UINT32_MAX) {
              bad_input("size times ranks is past the limit of 2^32");
            }
          },
      .footprint =
          [](const Settings& axes) {
            return 8 * static_cast<double>(axes.integer("steps") + 1) *
                   static_cast<double>((axes.integer("size") + 8) * axes.integer("ranks"));
          },
      .generate = generate_gradients,
      .check_inputs = check_gradients,
      .outputs = outputs_of_scaler,
      .judge = judge_scaler,
      .traffic = whole_tensors_of<outputs_of_scaler>,
      .cuts = scaler_cuts,
      .communicates = [](const CaseData& data) { return data.ranks.size() > 1; },
  };
  return described;
}

}  // namespace moe::loss
