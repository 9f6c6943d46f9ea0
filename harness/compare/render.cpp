#include "harness/compare/render.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "harness/core/text.hpp"
#include "harness/report/console.hpp"
#include "harness/report/timing_json.hpp"

namespace moe {
namespace {

constexpr int kComparisonVersion = 1;
// GitHub refuses a comment of over 65,536 characters.
constexpr size_t kMostMarkdownBytes = 60000;
constexpr size_t kLongestMarkdownCell = 400;

struct Section {
  const char* key;
  const char* title;
  size_t most_shown;
};

constexpr std::array<Section, kChangeCount> kSections{{
    {"regressions", "Regressions", 100},
    {"notes", "Notes", 10},
    {"too_noisy", "Too noisy to tell", 20},
    {"fixes", "Fixes", 20},
    {"speed_ups", "Speed-ups", 20},
    {"waived", "Newly waived", 20},
    {"still_failing", "Still failing", 20},
    {"new_cases", "New cases", 10},
    {"other_statuses", "Other changes of status", 10},
    {"bound_growth", "Growth in the share of a bound", 20},
    {"other_inputs", "Different inputs, so outputs and times are not compared", 5},
    {"lost_timings", "Timed in the baseline, but not compared", 5},
    {"wrong_outputs", "Wrong outputs", 10},
    {"legal_differences", "Outputs that are different but legal", 5},
    {"time_ratios", "Times, new over baseline", 40},
}};

std::string describe_run(const Report& report) {
  return fmt::format("{}: {}{}, {} cases, {} run{}, {}", report.source,
                     report.implementation.device_key(),
                     report.implementation.simulated ? " (simulated)" : "", report.cases.size(),
                     report.runs, report.runs == 1 ? "" : "s", report.environment.started_at);
}

std::string verdict_line(const Comparison& comparison) {
  const size_t count = comparison.of(Change::kRegression).size();
  const bool ungated = comparison.has_times && !comparison.times_gated;
  if (count == 0) return ungated ? "No regression, but times were NOT gated" : "No regression";
  return fmt::format("{} regression{}{}", count, count == 1 ? "" : "s",
                     ungated ? ", and times were NOT gated" : "");
}

std::string outputs_line(const Comparison& comparison) {
  const OutputClasses& outputs = comparison.outputs;
  return fmt::format(
      "{} cases in common. Their outputs: {} bit-identical, {} different but legal, {} wrong.",
      comparison.common_cases, outputs.identical, outputs.legal, outputs.wrong);
}

// Inside <code>, GitHub makes no link, mention or emoji. Entities keep its Markdown out too.
std::string markdown_text(std::string_view text) {
  const bool cut = text.size() > kLongestMarkdownCell;
  std::string escaped = "<code>";
  for (const char c : printable(text.substr(0, kLongestMarkdownCell))) {
    const bool special = std::string_view("\\`*_[]<>|&~$!#@:").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped + (cut ? "…</code>" : "</code>");
}

Json run_json(const Report& report) {
  return {{"file", report.source},
          {"device_key", report.implementation.device_key()},
          {"simulated", report.implementation.simulated},
          {"started_at", report.environment.started_at},
          {"seed", report.environment.seed},
          {"runs", report.runs}};
}

}  // namespace

void ComparisonView::print() const {
  print_line("baseline  " + describe_run(before));
  print_line("new       " + describe_run(now));
  for (size_t i = 0; i < kSections.size(); ++i) {
    const std::vector<Finding>& findings = comparison.findings[i];
    if (findings.empty()) continue;
    print_line("");
    print_line(fmt::format("{} ({})", kSections[i].title, findings.size()));
    const size_t shown = std::min(findings.size(), kSections[i].most_shown);
    for (const auto& [name, detail] : std::span(findings).first(shown)) {
      print_line(name.empty() ? "  " + detail : fmt::format("  {}: {}", name, detail));
    }
    if (shown < findings.size())
      print_line(fmt::format("  and {} more, which --json lists", findings.size() - shown));
  }
  print_line("");
  print_line(outputs_line(comparison));
  print_line(verdict_line(comparison) + ".");
}

std::string ComparisonView::markdown() const {
  std::string text = fmt::format("## moe-conform: {}\n\n- Baseline: {}\n- New: {}\n\n{}\n",
                                 verdict_line(comparison), markdown_text(describe_run(before)),
                                 markdown_text(describe_run(now)), outputs_line(comparison));
  for (size_t i = 0; i < kSections.size(); ++i) {
    const std::vector<Finding>& findings = comparison.findings[i];
    if (findings.empty()) continue;
    text += fmt::format("\n### {} ({})\n\n| Subject | Finding |\n|---|---|\n", kSections[i].title,
                        findings.size());
    size_t shown = 0;
    for (; shown < std::min(findings.size(), kSections[i].most_shown) &&
           text.size() < kMostMarkdownBytes;
         ++shown) {
      const auto& [name, detail] = findings[shown];
      text += fmt::format("| {} | {} |\n", name.empty() ? "the run" : markdown_text(name),
                          markdown_text(detail));
    }
    if (shown < findings.size()) text += fmt::format("\nAnd {} more.\n", findings.size() - shown);
  }
  return text;
}

std::string ComparisonView::json() const {
  const OutputClasses& outputs = comparison.outputs;
  Json json = {{"comparison_version", kComparisonVersion},
               {"regressed", comparison.regressed()},
               {"baseline", run_json(before)},
               {"new", run_json(now)},
               {"common_cases", comparison.common_cases},
               {"missing_cases", comparison.missing_cases},
               {"baseline_passes", comparison.baseline_passes},
               {"kept_passes", comparison.kept_passes},
               {"outputs",
                {{"identical", outputs.identical},
                 {"different_but_legal", outputs.legal},
                 {"wrong", outputs.wrong}}},
               {"times_gated", comparison.times_gated}};
  for (size_t i = 0; i < kSections.size(); ++i) {
    if (i == static_cast<size_t>(Change::kTimeRatio)) continue;  // `times` has them as numbers
    Json list = Json::array();
    for (const auto& [name, detail] : comparison.findings[i]) {
      list.push_back({{"name", name.empty() ? Json() : Json(name)}, {"detail", detail}});
    }
    json[kSections[i].key] = std::move(list);
  }
  Json& times = json["times"] = Json::array();
  for (const ComparedTime& time : comparison.times) {
    Json entry = to_json(time.ratio);
    if (time.old_share > 0) entry["baseline_floor_share"] = short_number(time.old_share);
    if (time.new_share > 0) entry["new_floor_share"] = short_number(time.new_share);
    times.push_back(std::move(entry));
  }
  return dump_json(json, 1) + "\n";
}

}  // namespace moe
