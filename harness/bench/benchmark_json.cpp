#include "harness/bench/benchmark_json.hpp"

#include <benchmark/benchmark.h>

#include <sstream>

#include "harness/core/files.hpp"
#include "harness/core/statistics.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

std::vector<benchmark::BenchmarkReporter::Run> runs_of(const CaseResult& result, size_t cache,
                                                       int64_t family) {
  const Timing& timing = *result.timing;
  const std::vector<Round>& rounds = timing.series[cache].rounds;
  std::vector<benchmark::BenchmarkReporter::Run> runs(rounds.size());
  for (size_t i = 0; i < rounds.size(); ++i) {
    benchmark::BenchmarkReporter::Run& run = runs[i];
    // In the name, so that the library's compare.py cannot pair it with a GPU's time.
    run.run_name.function_name = (timing.simulated ? "simulated/" : "") + result.name;
    run.run_name.args = kCacheNames[cache];
    run.run_name.time_type = "manual_time";
    run.family_index = family;
    run.per_family_instance_index = static_cast<int64_t>(cache);
    run.repetitions = std::ssize(rounds);
    run.repetition_index = static_cast<int64_t>(i);
    run.iterations = std::ssize(rounds[i].samples) * rounds[i].calls;
    run.time_unit = benchmark::kMicrosecond;
    const double call_us = mean(rounds[i].samples);
    run.real_accumulated_time = call_us * 1e-6 * static_cast<double>(run.iterations);
    run.cpu_accumulated_time = rounds[i].cpu_us * 1e-6 * static_cast<double>(run.iterations);
    run.counters["bytes_per_second"] = timing.traffic.bytes / call_us * 1e6;
  }
  return runs;
}

}  // namespace

void write_benchmark_json(const std::string& path, const Report& report) {
  const ImplementationInfo& about = report.implementation;
  benchmark::AddCustomContext("implementation", printable(about.name));
  benchmark::AddCustomContext("simulated", about.simulated ? "true" : "false");
  if (about.gpu) benchmark::AddCustomContext("gpu", printable(about.gpu->name));
  benchmark::BenchmarkReporter::Context::executable_name = "moe-conform";
  std::ostringstream text;
  benchmark::JSONReporter reporter;
  reporter.SetOutputStream(&text);
  reporter.ReportContext({});
  int64_t family = 0;
  for (const CaseResult& result : report.cases) {
    if (!result.timing) continue;
    for (const size_t cache : {kWarm, kCold}) reporter.ReportRuns(runs_of(result, cache, family));
    ++family;
  }
  reporter.Finalize();
  write_file(path, text.str());
}

}  // namespace moe
