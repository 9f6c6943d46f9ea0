#include "harness/cli/report_commands.hpp"

#include "harness/cli/output_files.hpp"
#include "harness/compare/merge.hpp"
#include "harness/compare/render.hpp"
#include "harness/core/errors.hpp"
#include "harness/html/html_report.hpp"
#include "harness/report/console.hpp"
#include "harness/report/junit.hpp"
#include "harness/report/read_report.hpp"

namespace moe {

int compare_command(const Options& options) {
  check_output_files(options, options.files);
  const std::vector<Report> reports = read_reports(options.files);
  const Comparison comparison = compare_reports(reports[0], reports[1], options.rules);
  const ComparisonView view{reports[0], reports[1], comparison};
  view.print();
  const auto junit = [&] {
    std::vector<std::string> regressions;
    for (const auto& [name, detail] : comparison.of(Change::kRegression)) {
      regressions.push_back(
          fmt::format("regression: {}{}{}", name, name.empty() ? "" : ": ", detail));
    }
    return junit_xml(reports[1], regressions);
  };
  write_output_files(options, {{"--json", options.json, [&] { return view.json(); }},
                               {"--markdown", options.markdown, [&] { return view.markdown(); }},
                               {"--junit", options.junit, junit}});
  return comparison.regressed() ? kExitFailed : kExitOk;
}

int merge_command(const Options& options) {
  check_output_files(options, options.files);
  const Report merged =
      (options.merge_repeats ? merge_repeats : merge_shards)(read_reports(options.files));
  write_output_files(options, merged);
  print_summary(merged);
  return kExitOk;
}

int report_command(const Options& options) {
  check_output_files(options, options.files);
  const std::vector<Report> reports = read_reports(options.files);
  write_output_files(options, {{"--html", options.html, [&] { return html_report(reports); }}});
  if (options.html) print_line(fmt::format("wrote {}", *options.html));
  return kExitOk;
}

}  // namespace moe
