#include "harness/report/waivers.hpp"

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"
#include "harness/report/console.hpp"

namespace moe {
namespace {

constexpr int kWaiversVersion = 1;
constexpr size_t kMaxWaiverBytes = size_t{16} << 20U;

std::string required_words(const Json& json, const std::string& key) {
  std::string text = text_member(json, key);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) bad_input("'{}' is empty", key);
  return text;
}

Waiver waiver_from_json(const Json& json, const std::string& origin) {
  Waiver waiver{required_words(json, "pattern"), required_words(json, "reason"), "", true, origin};
  if (!json.value("device", Json()).is_null()) waiver.device = required_words(json, "device");
  if (const Json strict = json.value("strict", Json()); !strict.is_null()) {
    waiver.strict = std::get<bool>(Field::flag("strict").accept(value_from_json(strict, "strict")));
  }
  // A later release may add keys, but a misspelt `device` would widen the waiver unseen.
  try {
    check_keys(json, "a waiver", {"pattern", "reason", "device", "strict"});
  } catch (const InputError& error) {
    print_error(fmt::format("{}: ignored: {}", origin, error.what()));
  }
  return waiver;
}

bool matches_device(const Waiver& waiver, const ImplementationInfo& implementation) {
  return waiver.device.empty() || glob_matches(waiver.device, implementation.device_key()) ||
         glob_matches(waiver.device, implementation.name) ||
         (implementation.gpu && glob_matches(waiver.device, implementation.gpu->name));
}

}  // namespace

std::vector<Waiver> read_waivers(const std::string& path) {
  return with_context(path, [&] {
    const Json json = parse_damaged_json(read_text_file(path, kMaxWaiverBytes));
    if (json.is_object() && json.value("version", Json(kWaiversVersion)) != kWaiversVersion) {
      bad_input("its version is {}; this release reads version {}", excerpt(json.at("version")),
                kWaiversVersion);
    }
    const Json& list = json.is_array() ? json : member(json, "waivers");
    if (!list.is_array()) bad_input("'waivers' must be a list, not {}", excerpt(list));
    std::vector<Waiver> waivers;
    for (const Json& entry : list) {
      const std::string number = fmt::format("waiver {}", waivers.size() + 1);
      waivers.push_back(with_context(
          number, [&] { return waiver_from_json(entry, fmt::format("{}: {}", path, number)); }));
    }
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

void apply_waivers(const std::vector<Waiver>& waivers, const ImplementationInfo& implementation,
                   CaseResult& result) {
  const auto waiver = std::ranges::find_if(waivers, [&](const Waiver& candidate) {
    return glob_matches(candidate.pattern, result.name) &&
           matches_device(candidate, implementation);
  });
  if (waiver == waivers.end()) return;
  if (is_failure(result.status)) {
    result.waived_status = std::exchange(result.status, Status::kExpectedFail);
    result.waiver = waiver->reason;
  } else if (result.status == Status::kPass) {
    if (waiver->strict) result.status = Status::kUnexpectedPass;
    result.waiver = waiver->reason;
  }
}

}  // namespace moe
