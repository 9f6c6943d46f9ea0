// What is derived from a spec, on an operation that only this test knows.
#include <gtest/gtest.h>

#include <cmath>

#include "harness/core/errors.hpp"
#include "harness/spec/validate.hpp"

namespace moe::spec_test {
namespace {

const auto kItems = Field::integer("items", 0, 1 << 30).mandatory();
const auto kWidth = Field::integer("width", 1, 1 << 30).mandatory();
const auto kDType = Field::choice("dtype", {"f32", "f64"});

const Size N = Size{"N", "items"}.split_among_ranks();
const Size V = Size{"V", "entries"}.estimated([](const Sizes&) { return 10; });
const Size W = Size{"W", "width"}.equal_on_all_ranks().at_least(1);
const Size kFound{.symbol = "F",
                  .formula =
                      [](const Sizes& sizes) {
                        int64_t found = 0;
                        for (int64_t i = 0; i < sizes[N]; ++i)
                          found += sizes.inputs().at("keys").integer(i) >= 0 ? 1 : 0;
                        return found;
                      },
                  .room = [](const Sizes& sizes) { return sizes[N]; }};

// Looks up each key's row in a table.
const Operation kLookUp{
    .name = "look_up",
    .inputs = {floats("table", {V, W}).finite().valid_where_named_by("keys"),
               integers("keys", {N}).into({V}), floats("gain", {W}).optional().or_one_row()},
    .outputs = {floats("rows", {kFound, W}).dtype_of("table"),
                floats("gained", {N, W}).only_with("gain"),
                integers("count", {}).optional().as(DType::kI64)},
    .attributes = {kRanks},
    .axes = {kItems, kWidth, kDType, kRanks},
    .generate = nullptr,
    .judge = nullptr};

// No key names row 1, so it may hold NaN.
Tensors valid_inputs() {
  return {{"table", Tensor::of(DType::kF64, {3, 2}, {1, 2, std::nan(""), 4, 5, 6})},
          {"keys", Tensor::of(DType::kI32, {4}, {2, -1, 0, 2})}};
}

CaseData case_of(const std::vector<Tensors>& ranks) {
  CaseData data;
  data.attributes.set("ranks", std::ssize(ranks));
  for (const Tensors& inputs : ranks) data.ranks.push_back({inputs, {}});
  return data;
}

Tensors with(const char* name, const Tensor& tensor) {
  Tensors inputs = valid_inputs();
  inputs.insert_or_assign(name, tensor);
  return inputs;
}

std::string refusal(const std::vector<Tensors>& ranks) {
  CaseData data = case_of(ranks);
  try {
    validate_inputs(kLookUp, data);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  tensor.read(0, values);
  return values;
}

TEST(Spec, ShapesMustAgreeWithTheirSymbols) {
  EXPECT_EQ(refusal({valid_inputs()}), "");
  EXPECT_EQ(refusal({with("gain", Tensor(DType::kF32, {1, 2}))}), "");
  EXPECT_EQ(
      refusal({with("gain", Tensor(DType::kF32, {3}))}),
      "tensor 'in.gain' has the shape [3]; it must be [W] or [1, W] with W = 2, as in 'in.table'");
  EXPECT_EQ(refusal({with("gain", Tensor(DType::kF32, {2, 2}))}),
            "tensor 'in.gain' has the shape [2, 2]; it must be [W] or [1, W]");
  EXPECT_EQ(refusal({with("table", Tensor(DType::kF32, {3, 0}))}),
            "tensor 'in.table' has the shape [3, 0]; it must be [V, W] with W at least 1");
}

TEST(Spec, RanksMayDifferOnlyWhereItSays) {
  EXPECT_EQ(refusal({valid_inputs(), with("keys", Tensor(DType::kI64, {0}))}), "");
  EXPECT_EQ(refusal({valid_inputs(), with("table", Tensor(DType::kF32, {3, 5}))}),
            "tensor 'rank1.in.table' has the shape [3, 5]; it must be [V, W] with W = 2, as in "
            "'rank0.in.table'");
}

TEST(Spec, ValuesAreCheckedInTheValidRegionOnly) {
  EXPECT_EQ(refusal({with("keys", Tensor::of(DType::kI32, {1}, {1}))}),
            "in.table[1, 0] is nan; it must be finite in f32");
  EXPECT_EQ(refusal({with("keys", Tensor::of(DType::kI32, {2}, {0, 3}))}),
            "in.keys[1] is 3; it must be -1, or the index of one of the 3 entries");
}

TEST(Spec, AnOutputGetsRoomForTheWorstCase) {
  const std::vector<OutputSpec> outputs = output_specs(kLookUp, case_of({valid_inputs()}), 0);
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_EQ(outputs[0].shape, (Shape{4, 2}));
  EXPECT_EQ(outputs[0].used_rows, 3);
  EXPECT_EQ(outputs[0].dtype, DType::kF64);
  EXPECT_EQ(outputs[1].name, "count");
  EXPECT_FALSE(outputs[1].required);
}

TEST(Spec, LeastTrafficCountsValidRowsAndRequiredOutputs) {
  EXPECT_EQ(least_traffic(kLookUp, case_of({valid_inputs()}), 0).bytes, 2 * 16 + 4 * 4 + 3 * 16);
}

TEST(Spec, TheFootprintFollowsTheDtypeAndTheRanks) {
  const Settings axes{{"items", 100}, {"width", 2}, {"dtype", "f64"}, {"ranks", 3}};
  constexpr int kInputs = 10 * 2 * 8 + 100 * 4 + 2 * 8;
  constexpr int kOutputs = 100 * 2 * 8 + 100 * 2 * 4 + 8;
  EXPECT_EQ(footprint(kLookUp, axes), 3 * (kInputs + kOutputs));
  EXPECT_THROW(validate_axes(kLookUp, {{"items", 1}, {"width", int64_t{1} << 38}}), InputError);
}

TEST(Spec, ShrinkingCutsEveryInputAndRenumbersIndices) {
  const std::vector<ShrinkStep> steps = plain_shrink_steps(kLookUp);
  ASSERT_EQ(steps.size(), 4);
  const Tensors inputs = with("gain", Tensor::of(DType::kF32, {1, 2}, {7, 8}));
  CaseData data = case_of({inputs, inputs});
  EXPECT_EQ(steps[1].size(data), 8);
  steps[1].keep(data, {0, 2, 7});  // items, counted through both ranks
  steps[2].keep(data, {2});        // entries
  steps[3].keep(data, {1});        // width
  EXPECT_EQ(values_of(data.ranks[0].inputs.at("keys")), (std::vector<double>{0, -1}));
  EXPECT_EQ(values_of(data.ranks[1].inputs.at("keys")), std::vector<double>{0});
  EXPECT_EQ(values_of(data.ranks[1].inputs.at("table")), std::vector<double>{6});
  EXPECT_EQ(values_of(data.ranks[1].inputs.at("gain")), std::vector<double>{8});
}

}  // namespace
}  // namespace moe::spec_test
