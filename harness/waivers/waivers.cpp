#include "harness/waivers/waivers.hpp"

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

constexpr int kWaiversVersion = 1;
constexpr size_t kMaxWaiverBytes = size_t{16} << 20U;

std::string required_words(const Json& json, const std::string& key) {
  std::string text = text_member(json, key);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) bad_input("'{}' is empty", key);
  return text;
}

// A list of names, or just one.
std::vector<Status> statuses_from_json(const Json& json) {
  constexpr std::array kWaivable{Status::kFail, Status::kCrash, Status::kTimeout};
  if (json.empty()) bad_input("'statuses' is empty; leave it out to cover every failure");
  std::vector<Status> statuses;
  for (const Json& name : json.is_array() ? json : Json::array({json})) {
    const auto* found =
        std::ranges::find(kWaivable, name.is_string() ? name.get<std::string>() : "", name_of);
    if (found == kWaivable.end()) {
      bad_input("'statuses' may hold fail, crash and timeout, but not {}", excerpt(name));
    }
    statuses.push_back(*found);
  }
  return statuses;
}

Waiver waiver_from_json(const Json& json, const std::string& origin) {
  Waiver waiver{.pattern = required_words(json, "pattern"),
                .reason = required_words(json, "reason"),
                .origin = origin};
  if (find_member(json, "device") != nullptr) waiver.device = required_words(json, "device");
  if (const Json* strict = find_member(json, "strict"))
    waiver.strict = Field::flag("strict").read(value_from_json(*strict, "strict"));
  if (const Json* names = find_member(json, "statuses"))
    waiver.statuses = statuses_from_json(*names);
  // Only a warning, as a later release may add keys. But a misspelt `device` widens the waiver.
  try {
    check_keys(json, "a waiver", {"pattern", "reason", "device", "strict", "statuses"});
  } catch (const InputError& error) {
    waiver.warning = fmt::format("{}: ignored: {}", origin, error.what());
  }
  return waiver;
}

bool matches_device(const Waiver& waiver, const ImplementationInfo& implementation) {
  return waiver.device.empty() || glob_matches(waiver.device, implementation.device_key()) ||
         glob_matches(waiver.device, implementation.name) ||
         (implementation.gpu && glob_matches(waiver.device, implementation.gpu->name));
}

// For a flaky case, the waiver must cover the status of every run, and not only the worst.
bool covers(const Waiver& waiver, const CaseResult& result) {
  const auto is_covered = [&](Status status) {
    return !is_failure(status) || std::ranges::count(waiver.statuses, status) > 0;
  };
  return waiver.statuses.empty() ||
         (is_covered(result.status) && std::ranges::all_of(result.flaky, is_covered));
}

}  // namespace

std::vector<Waiver> read_waivers(const std::string& path) {
  return with_context(path, [&] {
    const Json json = parse_damaged_json(read_text_file(path, kMaxWaiverBytes));
    check_version(json, kWaiversVersion);
    std::vector<Waiver> waivers;
    for_items(json.is_array() ? json : member(json, "waivers"), "waivers", [&](const Json& entry) {
      const std::string number = fmt::format("waiver {}", waivers.size() + 1);
      waivers.push_back(with_context(
          number, [&] { return waiver_from_json(entry, fmt::format("{}: {}", path, number)); }));
    });
    return waivers;
  });
}

std::vector<Waiver> unmatched(std::vector<Waiver> waivers, const std::vector<std::string>& names) {
  std::erase_if(waivers, [&](const Waiver& waiver) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return glob_matches(waiver.pattern, name); });
  });
  return waivers;
}

CaseResult with_waiver(const std::vector<Waiver>& waivers, const ImplementationInfo& implementation,
                       CaseResult result) {
  const Waiver* waiver = nullptr;
  for (const Waiver& candidate : waivers) {
    if (!glob_matches(candidate.pattern, result.name)) continue;
    if (!matches_device(candidate, implementation)) {
      result.waiver_warnings.push_back(
          fmt::format("{}: not used: its device '{}' does not match {}", candidate.origin,
                      candidate.device, implementation.device_key()));
    } else if (waiver == nullptr && covers(candidate, result)) {
      waiver = &candidate;
    }
  }
  if (waiver == nullptr) return result;
  if (is_failure(result.status)) {
    result.waived_status = std::exchange(result.status, Status::kExpectedFail);
    result.waiver = waiver->reason;
    result.waiver_statuses = waiver->statuses;
  } else if (result.status == Status::kPass) {
    if (waiver->strict) result.status = Status::kUnexpectedPass;
    result.waiver = waiver->reason;
  }
  return result;
}

}  // namespace moe
