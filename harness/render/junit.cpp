#include <fmt/core.h>

#include "harness/core/text.hpp"
#include "harness/render/render.hpp"

namespace moe {
namespace {

// The child element that a status gives, if any.
std::string_view element_for(Status status) {
  if (status == Status::kPass) return "";
  if (status == Status::kFail || status == Status::kUnexpectedPass) return "failure";
  return is_failure(status) || status == Status::kInvalid ? "error" : "skipped";
}

struct TestSuite {
  std::string body;
  std::map<std::string_view, size_t> counts;
  size_t tests = 0;
  double seconds = 0;

  void count(const CaseResult& result) {
    ++tests;
    ++counts[element_for(result.status)];
    seconds += result.seconds;
  }

  std::string attributes(std::string_view name) {
    return fmt::format(R"(name="{}" tests="{}" failures="{}" errors="{}" time="{:.3f}")",
                       escape_markup(name), tests, counts["failure"], counts["error"], seconds);
  }
};

std::string test_case(const CaseResult& result, const std::string& suite) {
  const std::vector<std::string> parts = split(result.name, '/');
  const std::string group = parts.size() == 3 && parts[0] == suite ? suite + "." + parts[1] : suite;
  std::string text = fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.6f}")",
                                 escape_markup(group), escape_markup(result.name), result.seconds);
  const std::string_view element = element_for(result.status);
  if (element.empty()) return text + "/>\n";
  std::string message = result.failures.empty() ? result.reason : result.failures.front().message;
  if (!result.waiver.empty()) message = "waived: " + result.waiver;
  std::vector<std::string> lines = explain(result);
  std::ranges::transform(lines, lines.begin(), escape_markup);
  // The schemas give `skipped` no type.
  const std::string type =
      element == "skipped" ? "" : fmt::format(R"( type="{}")", name_of(result.status));
  return fmt::format("{}>\n      <{}{} message=\"{}: {}\">{}</{}>\n    </testcase>\n", text,
                     element, type, name_of(result.status), escape_markup(message),
                     join(lines, "\n"), element);
}

}  // namespace

std::string junit_xml(const Report& report, const std::vector<std::string>& run_failures) {
  std::map<std::string, TestSuite> suites;
  TestSuite total;
  const auto add = [&](const CaseResult& result) {
    const std::string name = result.suite.empty() ? "unknown" : result.suite;
    suites[name].count(result);
    suites[name].body += test_case(result, name);
    total.count(result);
  };
  const auto add_for_run = [&](const std::string& problem) {
    CaseResult result;
    result.suite = "run";
    result.name = result.reason = problem;
    result.status = Status::kFail;
    add(result);
  };
  std::ranges::for_each(report.cases, add);
  std::ranges::for_each(run_failures, add_for_run);
  if (!report.complete()) add_for_run("the run is incomplete");
  if (total.counts["skipped"] == total.tests) add_for_run("nothing passed");

  std::string text =
      fmt::format("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {}>\n",
                  total.attributes("moe-conform on " + report.implementation.device_key()));
  for (auto& [name, suite] : suites) {
    // The schema of Jenkins' xUnit has `skipped` here, but not on the root.
    text += fmt::format("  <testsuite {} skipped=\"{}\">\n{}  </testsuite>\n",
                        suite.attributes(name), suite.counts["skipped"], suite.body);
  }
  return text + "</testsuites>\n";
}

}  // namespace moe
