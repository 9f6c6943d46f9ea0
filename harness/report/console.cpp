#include "harness/report/console.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <set>
#include <system_error>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"
#include "harness/report/failure_summary.hpp"
#include "harness/report/pace.hpp"

namespace moe {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{50};
constexpr size_t kMostReasons = 8;

// Kept for the end, since a lost line must not cost the run its report.
std::atomic<int> stdout_errno{0};

void print_raw(std::string_view text, FILE* to) {
  if (std::fwrite(text.data(), 1, text.size(), to) == text.size() && std::fflush(to) == 0) return;
  if (to == stdout && errno != EPIPE) stdout_errno = errno;
}

bool stdout_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string evidence(const Failure& failure) {
  std::vector<std::string> place;
  place.reserve(failure.where.size());
  for (const auto& [axis, index] : failure.where) {
    place.push_back(fmt::format("{} {}", axis, index));
  }
  std::vector<std::string> values;
  if (!failure.got.empty()) values.push_back("got " + failure.got);
  if (!failure.wanted.empty()) values.push_back("wanted " + failure.wanted);
  if (failure.bound) values.push_back(fmt::format("bound {:.3g}", *failure.bound));
  std::string text = join(place, ", ");
  text.append(place.empty() || values.empty() ? "" : ": ").append(join(values, ", "));
  if (failure.more > 0) {
    text += fmt::format("{}(and {} more)", text.empty() ? "" : " ", failure.more);
  }
  return text;
}

std::string describe_runs(const std::vector<Status>& statuses) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < kStatusNames.size(); ++i) {
    const auto count = std::ranges::count(statuses, static_cast<Status>(i));
    if (count > 0) parts.push_back(fmt::format("{} {}", count, kStatusNames[i]));
  }
  return join(parts, ", ");
}

void print_changes_between_runs(const Report& report) {
  if (report.runs == 1) return;
  print_line("");
  size_t flaky = 0;
  size_t varying = 0;
  for (const CaseResult& result : report.cases) {
    std::vector<std::string> outputs;
    for (const auto& [name, output] : result.outputs) {
      if (output.varies) outputs.push_back(name);
    }
    if (!result.flaky.empty())
      print_line(fmt::format("flaky {}: {}", result.name, describe_runs(result.flaky)));
    if (!outputs.empty())
      print_line(fmt::format("varies {}: {}", result.name, join(outputs, ", ")));
    flaky += result.flaky.empty() ? 0 : 1;
    varying += outputs.empty() ? 0 : 1;
  }
  print_line(
      fmt::format("In {} runs: {} flaky, {} with outputs that vary", report.runs, flaky, varying));
}

void print_pace(const Report& report) {
  if (!report.against) return;
  print_line("");
  print_line(fmt::format("Against {}{}, with a threshold of {:g}%:", report.against->label(),
                         report.against->simulated ? ", in simulated time" : "",
                         100 * report.threshold));
  for (const TimeRatio& ratio : judge_interleaved(report)) {
    if (!ratio.name.empty() && ratio.pace != Pace::kSlower && ratio.pace != Pace::kFaster) continue;
    print_line(fmt::format("{:<10}{}: {}", kPaceNames[static_cast<size_t>(ratio.pace)],
                           ratio.subject(), ratio.figures()));
  }
}

void print_table(const Report& report) {
  std::vector<std::pair<std::string, StatusCounts>> rows;
  for (const CaseResult& result : report.cases) {
    const std::string suite = result.suite.empty() ? "(unknown)" : result.suite;
    auto row = std::ranges::find_if(rows, [&](const auto& r) { return r.first == suite; });
    if (row == rows.end()) row = rows.insert(row, {suite, {}});
    ++row->second[static_cast<size_t>(result.status)];
  }
  const StatusCounts totals = report.counts();
  if (rows.size() != 1) rows.emplace_back("total", totals);

  const auto print_row = [&](std::string_view label, auto cell) {
    std::string line = fmt::format("{:<10}", label);
    for (size_t i = 0; i < totals.size(); ++i) {
      if (totals[i] == 0 && i > static_cast<size_t>(Status::kFail)) continue;
      line += fmt::format("{:>{}}", cell(i), std::max<size_t>(kStatusNames[i].size(), 6) + 2);
    }
    print_line(line);
  };
  print_row("suite", [](size_t i) { return kStatusNames[i]; });
  for (const auto& row : rows) print_row(row.first, [&](size_t i) { return row.second[i]; });
}

// Shows what a green run left untested, and what to support next. Which rank declined is no matter.
void print_declines(const Report& report) {
  std::map<std::string, size_t> counts;
  for (const CaseResult& result : report.cases) {
    if (result.status != Status::kUnsupported) continue;
    const std::string& reason = result.reason;
    const size_t colon = reason.starts_with("rank ") ? reason.find(": ") : std::string::npos;
    ++counts[colon == std::string::npos ? reason : reason.substr(colon + 2)];
  }
  if (counts.empty() || report.cases.size() == 1) return;
  std::vector<std::pair<std::string, size_t>> reasons(counts.begin(), counts.end());
  std::ranges::stable_sort(reasons, std::greater(), [](const auto& one) { return one.second; });
  print_line("");
  print_line("Declined, and so not tested:");
  size_t others = 0;
  for (size_t i = 0; i < reasons.size(); ++i) {
    if (i < kMostReasons) {
      print_line(fmt::format("{:>7}  {}", reasons[i].second, reasons[i].first));
    } else {
      others += reasons[i].second;
    }
  }
  if (others > 0) print_line(fmt::format("{:>7}  for other reasons", others));
}

void print_waiver_warnings(const Report& report) {
  std::set<std::string_view> warnings;
  for (const CaseResult& result : report.cases) {
    warnings.insert(result.waiver_warnings.begin(), result.waiver_warnings.end());
  }
  std::ranges::for_each(warnings, print_error);
}

}  // namespace

void print_line(std::string_view line, FILE* to) { print_raw(printable(line) + "\n", to); }

void print_error(std::string_view message) {
  print_line(fmt::format("moe-conform: {}", message), stderr);
}

void check_printed() {
  if (stdout_errno == 0) return;
  bad_input("standard output: cannot write: {}", std::generic_category().message(stdout_errno));
}

std::vector<std::string> explain_causes(const CaseResult& result) {
  std::vector<std::string> lines;
  if (result.status == Status::kUnexpectedPass)
    lines.emplace_back("it passed, so remove its waiver or set strict: false");
  if (!result.waiver.empty()) lines.push_back("waived: " + result.waiver);
  if (!result.flaky.empty()) lines.push_back("flaky: " + describe_runs(result.flaky));
  if (!result.reason.empty()) lines.push_back(result.reason);
  for (const Failure& failure : result.failures) {
    lines.push_back(fmt::format("{} [{}]", failure.message, failure.rule));
    if (const std::string text = evidence(failure); !text.empty()) lines.push_back("  " + text);
  }
  for (const std::string& line : split(result.log, '\n')) {
    if (!line.empty()) lines.push_back("| " + line);
  }
  if (const std::optional<Shrunk>& shrunk = result.shrunk) {
    std::ranges::move(split(shrunk->text, '\n'), std::back_inserter(lines));
    if (!shrunk->rerun.empty()) lines.push_back("  replay: " + shrunk->rerun);
  }
  return lines;
}

std::vector<std::string> explain(const CaseResult& result) {
  std::vector<std::string> lines{fmt::format("{:<5} {}", name_of(result.status), result.name)};
  for (const std::string& line : explain_causes(result)) lines.push_back("      " + line);
  if (is_failure(result.status) && !result.rerun.empty())
    lines.push_back("      rerun: " + result.rerun);
  return lines;
}

Console::Console(size_t total, bool lists_all)
    : terminal_(stdout_is_terminal()), lists_all_(lists_all), total_(total) {
  draw_bar();
}

Console::Console(std::chrono::duration<double> length)
    : terminal_(stdout_is_terminal()), lists_all_(false), total_(SIZE_MAX), length_(length) {
  draw_bar();
}

void Console::show(const CaseResult& result) {
  ++done_;
  failed_ += is_failure(result.status) ? 1 : 0;
  // A declined case needs no attention, unless it is the only one.
  const bool routine = (result.status == Status::kPass && result.reason.empty()) ||
                       result.status == Status::kExpectedFail ||
                       (result.status == Status::kUnsupported && total_ > 1);
  if ((lists_all_ && !terminal_) || !routine) {
    erase_bar();
    if (result.status == Status::kInvalid) {
      print_line(explain(result).front());
      print_error(result.reason);
    } else {
      for (const std::string& line : explain(result)) print_line(line);
    }
    drawn_at_ = {};
  }
  draw_bar();
}

void Console::draw_bar() {
  const auto now = std::chrono::steady_clock::now();
  if (!terminal_ || (now - drawn_at_ < kRedrawInterval && done_ < total_)) return;
  drawn_at_ = now;
  const bool timed = length_.count() > 0;
  const double share = timed ? std::min(1.0, (now - started_at_) / length_)
                             : static_cast<double>(done_) / static_cast<double>(total_);
  const std::string counts =
      fmt::format(" {}{}, {} failed", done_, timed ? "" : fmt::format("/{}", total_), failed_);
  const size_t columns = terminal_columns();
  const size_t width = std::min<size_t>(40, columns - std::min(columns, counts.size() + 3));
  const std::string bar = fmt::format(
      "[{:<{}}]{}", std::string(static_cast<size_t>(static_cast<double>(width) * share), '#'),
      width, counts);
  print_raw("\r" + bar.substr(0, columns - 1) + "\033[K", stdout);
}

void Console::erase_bar() const {
  if (terminal_) print_raw("\r\033[K", stdout);
}

void print_summary(const Report& report) {
  print_changes_between_runs(report);
  print_pace(report);
  print_declines(report);
  print_waiver_warnings(report);
  print_line("");
  for (const std::string& line : what_failures_share(report)) print_line(line);
  print_table(report);
  print_line(fmt::format("{} of {} cases in {:.1f} s{}{}", report.cases.size(), report.selected,
                         report.seconds, report.complete() ? "" : ": INCOMPLETE",
                         report.passed_nothing() ? ": NOTHING PASSED" : ""));
}

}  // namespace moe
