#include "harness/report/read_report.hpp"

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/parallel.hpp"
#include "harness/core/text.hpp"
#include "harness/report/report_json.hpp"
#include "harness/report/timing_json.hpp"

namespace moe {
namespace {

// Turns the JSON library's complaints about a missing or mistyped field into input errors.
template <class Read>
auto reading(std::string_view what, Read read) {
  return with_context(what, [&] {
    try {
      return read();
    } catch (const Json::exception& error) {
      const std::string_view text = error.what();  // "[json.exception.type_error.302] ..."
      bad_input("{}", text.substr(text.find(' ') + 1, 300));
    }
  });
}

// Empty where the key is absent or null.
std::string optional_text(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found == json.end() || found->is_null() ? "" : text_member(json, key);
}

const Json& optional_member(const Json& json, const char* key, Json::value_t type) {
  static const Json none = Json::object();
  const auto found = json.find(key);
  if (found == json.end() || found->is_null()) return none;
  if (found->type() != type) bad_input("'{}' must be a JSON {}", key, Json(type).type_name());
  return *found;
}

const Json& optional_object(const Json& json, const char* key) {
  return optional_member(json, key, Json::value_t::object);
}

size_t count_member(const Json& json, const char* key) {
  const Json& value = member(json, key);
  if (!value.is_number_unsigned()) bad_input("'{}' must be a count, not {}", key, excerpt(value));
  return value;
}

Status parse_status(const std::string& name) {
  const auto* found = std::ranges::find(kStatusNames, name);
  if (found == kStatusNames.end())
    unknown_name("status", name, {kStatusNames.begin(), kStatusNames.end()});
  return static_cast<Status>(found - kStatusNames.begin());
}

CaseResult case_from_json(const Json& json) {
  CaseResult result;
  result.name = text_member(json, "name");
  result.status = parse_status(text_member(json, "status"));
  for (const auto& [key, text] : {std::pair{"suite", &result.suite},
                                  {"operation", &result.operation},
                                  {"file", &result.file},
                                  {"input_digest", &result.input_digest},
                                  {"reason", &result.reason},
                                  {"log", &result.log},
                                  {"rerun", &result.rerun},
                                  {"waiver", &result.waiver}}) {
    *text = optional_text(json, key);
  }
  for (const auto& [axis, value] : optional_object(json, "parameters").items()) {
    if (value.is_primitive() && !value.is_null())
      result.parameters.set(axis, value_from_json(value, axis));
  }
  result.world_size = json.value("world_size", result.world_size);
  result.transport = json.value("transport", result.transport);
  for (const auto& [name, output] : optional_object(json, "outputs").items()) {
    if (!output.is_object()) continue;
    OutputRecord& record =
        result.outputs[name] = {optional_text(output, "dtype"), text_member(output, "digest"), {}};
    if (output.contains("bound_share")) record.bound_share = output.at("bound_share").get<double>();
    record.varies = output.value("varies", false);
  }
  if (json.contains("compared_with_baseline")) {
    result.compared_with_baseline = json.at("compared_with_baseline").get<bool>();
  }
  for (const Json& failure : optional_member(json, "failures", Json::value_t::array)) {
    result.failures.push_back(failure_from_json(failure));
  }
  if (json.contains("waived_status"))
    result.waived_status = parse_status(text_member(json, "waived_status"));
  for (const Json& status : optional_member(json, "flaky", Json::value_t::array)) {
    result.flaky.push_back(parse_status(status));
  }
  if (const Json& timing = optional_object(json, "timing"); !timing.empty()) {
    result.timing = reading("timing", [&] { return timing_from_json(timing); });
  }
  result.seconds = json.value("seconds", 0.0);
  return result;
}

ImplementationInfo implementation_from_json(const Json& json) {
  ImplementationInfo about;
  about.name = text_member(json, "name");
  about.simulated = member(json, "simulated");
  about.path = optional_text(json, "path");
  about.fallback_reason = optional_text(json, "fallback_reason");
  return about;
}

void read_environment(const Json& json, Report& report) {
  Environment& environment = report.environment;
  environment.seed = count_member(json, "seed");
  environment.generator_version = member(json, "generator_version");
  environment.version = optional_text(json, "version");
  environment.commit = optional_text(json, "commit");
  environment.cpu = optional_text(json, "cpu");
  environment.schedule = optional_text(json, "schedule");
  environment.command_line = json.value("command_line", std::vector<std::string>());
  environment.mpi_processes = json.value("mpi_processes", 0);
  report.implementation.nccl = optional_text(json, "nccl");
  if (const Json& gpu = optional_object(json, "gpu"); !gpu.empty()) {
    report.implementation.gpu = {
        text_member(gpu, "name"),           member(gpu, "count"),
        gpu.value("compute_capability", 0), count_member(gpu, "memory_bytes"),
        optional_text(json, "driver"),      optional_text(json, "cuda")};
  }
}

void check_is_report(const Json& json) {
  if (!json.is_object() || !json.contains("schema_version") ||
      json.value("tool", Json("moe-conform")) != "moe-conform") {
    bad_input("this is not a report of moe-conform");
  }
  const size_t version = count_member(json, "schema_version");
  if (version != kReportSchemaVersion) {
    bad_input("its schema_version is {}, and this release reads version {}{}", version,
              kReportSchemaVersion,
              version > kReportSchemaVersion ? "; use a newer moe-conform" : "");
  }
}

Report report_from_json(const Json& json) {
  check_is_report(json);
  Report report;
  report.implementation = reading(
      "implementation", [&] { return implementation_from_json(member(json, "implementation")); });
  reading("environment", [&] { read_environment(member(json, "environment"), report); });
  report.environment.started_at = optional_text(json, "started_at");
  report.seconds = json.value("seconds", 0.0);
  report.selected = count_member(json, "selected");
  report.runs = static_cast<int>(
      std::min<size_t>(json.contains("runs") ? count_member(json, "runs") : 1, kMostRuns));
  report.cut_short = !member(json, "complete").get<bool>();
  if (const Json& shard = optional_object(json, "shard"); !shard.empty()) {
    report.shard = {count_member(shard, "index"), count_member(shard, "count"),
                    count_member(shard, "of_cases"), text_member(shard, "of_selection")};
  }
  if (const Json& limits = optional_object(json, "limits"); !limits.empty()) {
    report.limits = reading("limits", [&] { return limits_from_json(limits); });
  }
  if (const Json& against = optional_object(json, "against"); !against.empty()) {
    report.against = implementation_from_json(against);
    report.threshold = against.value("threshold", report.threshold);
  }
  const Json& cases = member(json, "cases");
  if (!cases.is_array()) bad_input("'cases' must be a list, not {}", excerpt(cases));
  report.cases.reserve(cases.size());
  for (const Json& entry : cases) {
    report.cases.push_back(reading(fmt::format("case {}", report.cases.size() + 1),
                                   [&] { return case_from_json(entry); }));
  }
  return report;
}

}  // namespace

Report read_report(const std::string& path) {
  return reading(path, [&] {
    Report report = report_from_json(parse_damaged_json(read_text_file(path, kMaxReportBytes)));
    report.source = path;
    return report;
  });
}

std::vector<Report> read_reports(const std::vector<std::string>& paths) {
  std::vector<Report> reports(paths.size());
  Chunks(std::ssize(paths), INT64_MAX).run([&](int64_t i, int64_t, int64_t) {
    reports[i] = read_report(paths[i]);
  });
  return reports;
}

}  // namespace moe
