// What `check` does with a case file.
#include "harness/core/errors.hpp"
#include "harness/render/render.hpp"
#include "harness/supervisor/pipeline.hpp"
#include "suites/catalog.hpp"
#include "tests/fuzz/mutate_case.hpp"
#include "tests/fuzz/scratch.hpp"
#include "tests/fuzz/target.hpp"

namespace moe::fuzz {
namespace {

constexpr size_t kLargestCaseSeed = 14'000;

// Small files whose sizes multiply to large ones.
std::vector<std::string> wide_cases() {
  Tensor ids(DType::kI16, {256, 1});
  for (int64_t i = 0; i < ids.size(); ++i) ids.set(i, static_cast<double>(i));
  const Tensor row(DType::kF16, {1, 3072});
  Tensor dropped(DType::kI8, {1, 3072});
  std::ranges::fill(dropped.bytes(), std::byte{0xFF});
  return {
      pack_case({{{"op", "permute"}, {"attrs", R"({"experts": 256, "align": 65536})"}},
                 {{"in.ids", ids}, {"out.route_of_row", Tensor(DType::kI16, {256})}}}),
      pack_case(
          {{{"op", "combine"}},
           {{"in.rows", row}, {"in.row_of_route", dropped}, {"in.weights", row}, {"out.y", row}}})};
}

// The one operation that has no file among the vectors.
std::string round_trip_case() {
  const Tensor counts = Tensor::of(DType::kI64, {2}, {1, 2});
  const Tensor rows = Tensor::of(DType::kF32, {3, 1}, {1, 2, 3});
  return pack_case({{{"op", "global_round_trip"}},
                    {{"in.local_count", counts},
                     {"in.x", rows},
                     {"out.global_count", counts},
                     {"out.y", rows},
                     {"out.x", rows}}});
}

std::vector<std::string> case_seeds() {
  std::vector<std::string> seeds = wide_cases();
  seeds.push_back(round_trip_case());
  for (const CaseFilePath& file : find_case_files({MOE_SOURCE_DIR "/tests/vectors"})) {
    std::string bytes = contents_of(file.path);
    if (bytes.size() <= kLargestCaseSeed) seeds.push_back(std::move(bytes));
  }
  return seeds;
}

void use_case(const std::string& path) {
  const CaseResult result = process(catalog(), job_for(CaseFilePath{path, path}), nullptr);
  explain(result);
  if (result.status == Status::kInvalid || result.status == Status::kSkipped) {
    throw InputError(result.reason);
  }
}

}  // namespace

const Target kCaseTarget{"case", case_seeds, mutate_case, use_case};

}  // namespace moe::fuzz
