#include <fmt/core.h>

#include "harness/core/text.hpp"
#include "harness/render/render.hpp"

namespace moe {
namespace {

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

}  // namespace

std::string describe_runs(const std::vector<Status>& statuses) {
  std::vector<std::string> parts;
  for (const auto& [status, name] : kStatusNames) {
    const auto count = std::ranges::count(statuses, status);
    if (count > 0) parts.push_back(fmt::format("{} {}", count, name));
  }
  return join(parts, ", ");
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

}  // namespace moe
