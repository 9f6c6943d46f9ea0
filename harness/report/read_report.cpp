#include "harness/report/read_report.hpp"

#include "harness/core/files.hpp"
#include "harness/core/parallel.hpp"
#include "harness/core/text.hpp"
#include "harness/report/read_timing.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

std::string optional_text(const JsonView& json, const char* key) {
  return json.get(key, &JsonView::text);
}

Status read_status(const JsonView& json) {
  const std::string name = json.text();
  const auto* found = std::ranges::find(kStatusNames, name);
  if (found == kStatusNames.end())
    unknown_name("status", name, {kStatusNames.begin(), kStatusNames.end()});
  return static_cast<Status>(found - kStatusNames.begin());
}

void read_parameter(std::string_view axis, const JsonView& value, Settings& parameters) {
  const simdjson::dom::element element = value.element();
  if (element.is_bool()) return parameters.set(axis, value.flag());
  if (element.is_int64()) return parameters.set(axis, value.integer());
  if (element.is_number()) return parameters.set(axis, value.number());
  if (element.is_string()) parameters.set(axis, value.text());
}

OutputRecord read_output(const JsonView& json) {
  OutputRecord record{
      optional_text(json, "dtype"), json["digest"].text(), {}, json.get("varies", &JsonView::flag)};
  if (const auto share = json.find("bound_share")) record.bound_share = share->number();
  return record;
}

Failure read_failure(const JsonView& json) {
  Failure failure{json["rule"].text(),
                  json["message"].text(),
                  {},
                  optional_text(json, "got"),
                  optional_text(json, "wanted"),
                  {},
                  json.get("more", &JsonView::integer)};
  json.for_members("where", [&](std::string_view axis, const JsonView& index) {
    failure.where.emplace_back(axis, index.integer());
  });
  if (const auto bound = json.find("bound")) failure.bound = bound->number();
  return failure;
}

CaseResult read_case(const JsonView& json) {
  CaseResult result;
  result.name = json["name"].text();
  result.status = read_status(json["status"]);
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
  result.world_size = json.get("world_size", &JsonView::integer, result.world_size);
  result.transport = json.get("transport", &JsonView::text, result.transport);
  json.for_items("hosts", [&](const JsonView& host) { result.hosts.push_back(host.text()); });
  result.shares_gpu = json.get("shares_gpu", &JsonView::flag);
  result.seconds = json.get("seconds", &JsonView::number);
  json.for_members("parameters", [&](std::string_view axis, const JsonView& value) {
    read_parameter(axis, value, result.parameters);
  });
  json.for_members("outputs", [&](std::string_view name, const JsonView& output) {
    if (output.is_object()) result.outputs.emplace(name, read_output(output));
  });
  json.for_items("failures", [&](const JsonView& failure) {
    result.failures.push_back(read_failure(failure));
  });
  json.for_items("flaky",
                 [&](const JsonView& status) { result.flaky.push_back(read_status(status)); });
  json.for_items("waiver_statuses", [&](const JsonView& status) {
    result.waiver_statuses.push_back(read_status(status));
  });
  if (const auto compared = json.find("compared_with_baseline"))
    result.compared_with_baseline = compared->flag();
  if (const auto status = json.find("waived_status")) result.waived_status = read_status(*status);
  if (const auto shrunk = json.find("shrunk")) {
    result.shrunk = {optional_text(*shrunk, "file"), optional_text(*shrunk, "rerun"),
                     (*shrunk)["text"].text()};
  }
  if (const auto timing = json.find("timing"))
    result.timing = with_context("timing", [&] { return read_timing(*timing); });
  return result;
}

ImplementationInfo read_implementation(const JsonView& json) {
  ImplementationInfo about;
  about.name = json["name"].text();
  about.simulated = json["simulated"].flag();
  about.path = optional_text(json, "path");
  about.fallback_reason = optional_text(json, "fallback_reason");
  return about;
}

void read_environment(const JsonView& json, Report& report) {
  Environment& environment = report.environment;
  environment.seed = json["seed"].count();
  environment.generator_version = json["generator_version"].small_count();
  environment.version = optional_text(json, "version");
  environment.commit = optional_text(json, "commit");
  environment.cpu = optional_text(json, "cpu");
  environment.schedule = optional_text(json, "schedule");
  environment.mpi_processes = json.get("mpi_processes", &JsonView::small_count);
  json.for_items("command_line",
                 [&](const JsonView& word) { environment.command_line.push_back(word.text()); });
  report.implementation.nccl = optional_text(json, "nccl");
  if (const auto gpu = json.find("gpu")) {
    report.implementation.gpu = {(*gpu)["name"].text(),
                                 (*gpu)["count"].small_count(),
                                 gpu->get("compute_capability", &JsonView::small_count),
                                 (*gpu)["memory_bytes"].count(),
                                 optional_text(json, "driver"),
                                 optional_text(json, "cuda")};
  }
}

void check_is_report(const JsonView& json) {
  if (!json.is_object() || !json.find("schema_version") ||
      json.get("tool", &JsonView::text, "moe-conform") != "moe-conform") {
    bad_input("this is not a report of moe-conform");
  }
  const uint64_t version = json["schema_version"].count();
  if (version == kReportSchemaVersion) return;
  bad_input("its schema_version is {}, and this release reads version {}{}", version,
            kReportSchemaVersion,
            version > kReportSchemaVersion ? "; use a newer moe-conform" : "");
}

Report read_whole(const JsonView& json) {
  check_is_report(json);
  Report report;
  report.implementation =
      with_context("implementation", [&] { return read_implementation(json["implementation"]); });
  with_context("environment", [&] { read_environment(json["environment"], report); });
  report.environment.started_at = optional_text(json, "started_at");
  report.seconds = json.get("seconds", &JsonView::number);
  report.selected = json["selected"].count();
  report.runs = std::clamp(json.get("runs", &JsonView::small_count), 1, kMostRuns);
  report.cut_short = !json["complete"].flag();
  if (const auto shard = json.find("shard")) {
    report.shard = {(*shard)["index"].count(), (*shard)["count"].count(),
                    (*shard)["of_cases"].count(), (*shard)["of_selection"].text()};
  }
  if (const auto limits = json.find("limits"))
    report.limits = with_context("limits", [&] { return read_limits(*limits); });
  if (const auto against = json.find("against")) {
    report.against = read_implementation(*against);
    report.threshold = against->get("threshold", &JsonView::number, report.threshold);
  }
  json["cases"];  // an absent list is no empty one
  json.for_items("cases", [&](const JsonView& entry) {
    report.cases.push_back(with_context(fmt::format("case {}", report.cases.size() + 1),
                                        [&] { return read_case(entry); }));
  });
  return report;
}

}  // namespace

Report read_report(const std::string& path) {
  return with_context(path, [&] {
    Report report = read_whole(JsonDocument(read_text_file(path, kMaxReportBytes)).root());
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
