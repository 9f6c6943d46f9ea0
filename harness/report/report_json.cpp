#include "harness/report/report_json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "harness/core/files.hpp"
#include "harness/report/pace.hpp"
#include "harness/report/timing_json.hpp"

namespace moe {
namespace {

void set_if_given(Json& object, const char* key, const std::string& text) {
  if (!text.empty()) object[key] = text;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

double rounded(double value, double steps_per_unit) {
  return std::round(value * steps_per_unit) / steps_per_unit;
}

Json to_json(const CaseResult& result, const Limits& limits) {
  Json json = {{"name", result.name}, {"status", name_of(result.status)}};
  set_if_given(json, "suite", result.suite);
  set_if_given(json, "operation", result.operation);
  set_if_given(json, "file", result.file);
  json["parameters"] = to_json(result.parameters);
  json["world_size"] = result.world_size;
  json["transport"] = result.transport;
  if (!result.hosts.empty()) json["hosts"] = result.hosts;
  if (result.shares_gpu) json["shares_gpu"] = true;
  set_if_given(json, "input_digest", result.input_digest);
  json["outputs"] = Json::object();
  for (const auto& [name, output] : result.outputs) {
    Json& entry = json["outputs"][name] = {{"dtype", output.dtype}, {"digest", output.digest}};
    if (output.bound_share) entry["bound_share"] = rounded(*output.bound_share, 1e4);
    if (output.varies) entry["varies"] = true;
  }
  if (result.compared_with_baseline)
    json["compared_with_baseline"] = *result.compared_with_baseline;
  set_if_given(json, "reason", result.reason);
  for (const Failure& failure : result.failures) json["failures"].push_back(moe::to_json(failure));
  set_if_given(json, "log", result.log);
  if (result.status != Status::kPass) set_if_given(json, "rerun", result.rerun);
  if (const std::optional<Shrunk>& shrunk = result.shrunk) {
    json["shrunk"] = {{"text", shrunk->text}};
    set_if_given(json["shrunk"], "file", shrunk->file);
    set_if_given(json["shrunk"], "rerun", shrunk->rerun);
  }
  set_if_given(json, "waiver", result.waiver);
  if (result.waived_status) json["waived_status"] = name_of(*result.waived_status);
  for (const Status status : result.waiver_statuses)
    json["waiver_statuses"].push_back(name_of(status));
  for (const Status status : result.flaky) json["flaky"].push_back(name_of(status));
  json["seconds"] = rounded(result.seconds, 1e6);
  if (result.timing) json["timing"] = moe::to_json(*result.timing, limits);
  return json;
}

Json to_json(const ImplementationInfo& implementation) {
  Json json = {{"name", implementation.name}, {"simulated", implementation.simulated}};
  set_if_given(json, "path", implementation.path);
  set_if_given(json, "fallback_reason", implementation.fallback_reason);
  return json;
}

Json environment_json(const Report& report) {
  const Environment& environment = report.environment;
  Json json = {{"version", environment.version},
               {"commit", environment.commit},
               {"generator_version", environment.generator_version},
               {"seed", environment.seed},
               {"command_line", environment.command_line},
               {"device_key", report.implementation.device_key()},
               {"cpu", environment.cpu},
               {"gpu", nullptr},
               {"driver", nullptr},
               {"cuda", nullptr},
               {"nccl", text_or_null(report.implementation.nccl)}};
  if (const std::optional<GpuInfo>& gpu = report.implementation.gpu) {
    json["gpu"] = {{"name", gpu->name},
                   {"count", gpu->count},
                   {"compute_capability", gpu->compute_capability},
                   {"memory_bytes", gpu->memory_bytes}};
    json["driver"] = gpu->driver;
    json["cuda"] = gpu->cuda;
  }
  if (environment.mpi_processes > 0) json["mpi_processes"] = environment.mpi_processes;
  if (report.implementation.simulated && !environment.schedule.empty())
    json["schedule"] = environment.schedule;
  return json;
}

// Verdicts on single cases that are not slower are left out: each case has its own ratio.
Json against_json(const Report& report) {
  Json json = to_json(report.against.value_or(ImplementationInfo()));
  json["threshold"] = report.threshold;
  Json& verdicts = json["verdicts"] = Json::array();
  for (const TimeRatio& ratio : judge_interleaved(report)) {
    if (ratio.name.empty() || ratio.pace == Pace::kSlower) verdicts.push_back(moe::to_json(ratio));
  }
  return json;
}

}  // namespace

Json to_json(const Failure& failure) {
  Json json = {{"rule", failure.rule}, {"message", failure.message}};
  for (const auto& [axis, index] : failure.where) json["where"][axis] = index;
  set_if_given(json, "got", failure.got);
  set_if_given(json, "wanted", failure.wanted);
  if (failure.bound && std::isfinite(*failure.bound)) json["bound"] = *failure.bound;
  json["more"] = failure.more;
  return json;
}

Failure failure_from_json(const Json& json) {
  Failure failure;
  failure.rule = json.at("rule");
  failure.message = json.at("message");
  const Json where = json.value("where", Json::object());
  for (const auto& [axis, index] : where.items()) failure.where.emplace_back(axis, index);
  failure.got = json.value("got", "");
  failure.wanted = json.value("wanted", "");
  if (json.contains("bound")) failure.bound = json.at("bound").get<double>();
  failure.more = json.value("more", int64_t{0});
  return failure;
}

std::string report_text(const Report& report) {
  Json summary = Json::object();
  const StatusCounts counts = report.counts();
  for (size_t i = 0; i < counts.size(); ++i) summary[std::string(kStatusNames[i])] = counts[i];
  Json head = {{"schema_version", kReportSchemaVersion},
               {"tool", "moe-conform"},
               {"complete", report.complete()},
               {"selected", report.selected},
               {"started_at", report.environment.started_at},
               {"seconds", rounded(report.seconds, 1e3)},
               {"implementation", to_json(report.implementation)},
               {"environment", environment_json(report)},
               {"summary", summary}};
  if (report.runs > 1) head["runs"] = report.runs;
  if (const std::optional<ShardInfo>& shard = report.shard) {
    head["shard"] = {{"index", shard->index},
                     {"count", shard->count},
                     {"of_cases", shard->of_cases},
                     {"of_selection", shard->of_selection}};
  }
  if (!report.limits.empty()) head["limits"] = to_json(report.limits);
  if (report.against) head["against"] = against_json(report);
  std::string text = dump_json(head, 2);
  text.resize(text.rfind('\n'));  // reopens the object
  text += ",\n  \"cases\": [";
  const char* separator = "\n    ";
  for (const CaseResult& result : report.cases) {
    text.append(std::exchange(separator, ",\n    "))
        .append(dump_json(to_json(result, report.limits)));
  }
  text += "\n  ]\n}\n";
  return text;
}

void write_report(const std::string& path, const Report& report) {
  write_file(path, report_text(report));
}

}  // namespace moe
