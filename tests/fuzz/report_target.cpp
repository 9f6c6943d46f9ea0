// What `compare`, `merge` and `report` do with a report.
#include "harness/compare/comparison.hpp"
#include "harness/compare/merge.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/html/html_report.hpp"
#include "harness/render/render.hpp"
#include "harness/report/report_json.hpp"
#include "tests/fuzz/json_spans.hpp"
#include "tests/fuzz/mutate_json.hpp"
#include "tests/fuzz/scratch.hpp"
#include "tests/fuzz/target.hpp"

namespace moe::fuzz {
namespace {

constexpr size_t kBaselineSeeds = 3;

std::vector<std::string> report_seeds() {
  std::vector<std::string> seeds{project_file("tests/fuzz/seeds/timed_report.json"),
                                 project_file("tests/fuzz/seeds/shard_report.json"),
                                 project_file("tests/releases/4174cc9/reports/against.json")};
  const std::vector<std::string> pieces =
      with_each_item_alone(project_file("results/cuda-sim.json"), "cases");
  for (size_t i = 0; i < kBaselineSeeds; ++i) {
    seeds.push_back(pieces[i * pieces.size() / kBaselineSeeds]);
  }
  return seeds;
}

void check_reads_back(const Report& report) {
  write_file(scratch_path("rewritten"), report_text(report));
  try {
    const Report again = read_report(scratch_path("rewritten"));
    if (again.counts() != report.counts() || again.case_keys() != report.case_keys() ||
        again.complete() != report.complete()) {
      bad_input("its cases changed");
    }
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("a written report does not read back: {}", error.what()));
  }
}

Comparison compare_and_render(const Report& before, const Report& now) {
  Comparison comparison = compare_reports(before, now, {.gate_times_across_devices = true});
  comparison.print();
  comparison.markdown();
  comparison.json();
  return comparison;
}

void check_is_like_itself(const Report& report) {
  const Comparison comparison = compare_and_render(report, report);
  if (comparison.common_cases != report.cases.size() || !comparison.of(Change::kSpeedUp).empty()) {
    throw std::logic_error("a report differs from itself");
  }
}

// A report may be sound, and still not fit the others.
void try_merge(Report (*merge)(std::vector<Report>), std::vector<Report> parts) {
  try {
    const Report merged = merge(std::move(parts));
    check_reads_back(merged);
    print_summary(merged);
  } catch (const InputError&) {
    return;
  }
}

void merge_with_copies(const Report& report) {
  Report other = report;  // changed, as `merge` refuses a plain copy
  other.environment.started_at += " and later";
  other.limits = {};
  try_merge(merge_repeats, {report, other});
  for (CaseResult& result : other.cases) result.name += " and another";
  try_merge(merge_shards, {report, other});
}

void use_report(const std::string& path) {
  static const Report sound = read_report(MOE_SOURCE_DIR "/tests/fuzz/seeds/timed_report.json");
  const Report report = read_report(path);
  const Muted muted(stdout);
  check_reads_back(report);
  check_is_like_itself(report);
  compare_and_render(sound, report);
  compare_and_render(report, sound);
  merge_with_copies(report);
  junit_xml(report, {});
  html_report({report, sound});
}

}  // namespace

const Target kReportTarget{"report", report_seeds, mutate_json, use_report};

}  // namespace moe::fuzz
