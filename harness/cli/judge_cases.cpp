#include "harness/cli/judge_cases.hpp"

#include <ctime>
#include <filesystem>
#include <map>

#include "harness/cli/choose_implementation.hpp"
#include "harness/cli/choose_transport.hpp"
#include "harness/cli/rerun_command.hpp"
#include "harness/cli/version.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/exec/machine.hpp"
#include "harness/exec/runner.hpp"
#include "harness/mpi/mpi_pool.hpp"
#include "harness/report/console.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

namespace fs = std::filesystem;
using Command = Options::Command;

constexpr int kMostDefaultJobs = 8;
constexpr double kLeastSaveSeconds = 0.5;
constexpr double kSaveTimeShare = 20;  // saving takes no more than one part in this many

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

std::vector<Job> file_jobs(const Options& options) {
  std::vector<Job> jobs;
  std::map<std::string, std::string> source_of;
  for (const CaseFilePath& file : find_case_files(options.files)) {
    Job& job = jobs.emplace_back(job_for(file));
    std::error_code unrelated;
    if (options.json && fs::equivalent(*options.json, file.path, unrelated)) {
      bad_input("--json {} would overwrite a case file", *options.json);
    }
    if (!options.directory) continue;
    job.save_to = fs::path(*options.directory) / file.relative;
    const auto [other, added] = source_of.emplace(job.save_to, file.path);
    if (!added) {
      bad_input("{} and {} would both be saved as {}", other->second, file.path, job.save_to);
    }
  }
  if (options.directory) make_writable_directory(*options.directory);
  return jobs;
}

std::vector<Job> grid_jobs(const Catalog& catalog, const Options& options) {
  for (const std::string& grid : options.selection.grids) {
    std::error_code unrelated;
    if (options.json && fs::equivalent(*options.json, grid, unrelated)) {
      bad_input("--json {} would overwrite the grid", *options.json);
    }
  }
  std::vector<Job> jobs;
  for (const GridCase& grid_case : select_cases(catalog, options.selection)) {
    jobs.push_back(job_for(grid_case, options.worker.seed));
  }
  return jobs;
}

// The final write reports any error; a run is not worth ending for this one.
void save_progress(const std::string& path, const Report& report) {
  std::error_code unreadable;
  if (fs::is_other(path, unreadable)) return;  // a pipe takes one report
  try {
    write_report(path, report);
  } catch (const InputError& error) {
    print_error(error.what());
  }
}

// The MPI side of a run, on its first process.
struct Cluster {
  std::unique_ptr<Launch> launch;
  std::optional<MpiPool> pool;
};

RunSettings plan_run(Options& options, Cluster& cluster, Report& report) {
  RunSettings settings;
  if (options.command != Command::kCheck) {
    allow_many_open_files();
    report.implementation = choose_implementation(options.worker);
    GroupSettings& group = settings.workers.emplace();
    group.worker = options.worker;
    group.timeout_seconds = timeout_seconds(options);
    group.pool = cluster.pool ? &*cluster.pool : nullptr;
    choose_transport(options, report.implementation, cluster.launch.get(), group);
  }
  const int by_default = report.implementation.gpu ? 1 : std::min(usable_cores(), kMostDefaultJobs);
  settings.threads = cluster.launch ? 1 : options.jobs.value_or(by_default);
  return settings;
}

void execute(const Catalog& catalog, Options& options, Cluster& cluster, std::vector<Job>& jobs,
             Report& report) {
  const RunSettings settings = plan_run(options, cluster, report);
  for (Job& job : jobs) {
    job.blank.rerun = rerun_command(options, job.blank, report.environment.mpi_processes);
    job.saved_source =
        fmt::format("{}, run by moe-conform {}", report.implementation.name, kVersion);
  }
  print_line(fmt::format(
      "moe-conform {}: {} case{}, {}{}", kVersion, jobs.size(), jobs.size() == 1 ? "" : "s",
      describe(report.implementation),
      cluster.launch ? fmt::format(", on {} MPI processes", cluster.launch->processes()) : ""));
  Console console(jobs.size());
  const auto start = Clock::now();
  Deadline next_save(0);
  run_jobs(catalog, jobs, settings, [&](CaseResult result) {
    console.show(report.cases.emplace_back(std::move(result)));
    report.seconds = seconds_since(start);
    // A launcher that loses one process may kill the rest without warning.
    if (cluster.launch && options.json && next_save.passed()) {
      const auto began = Clock::now();
      save_progress(*options.json, report);
      next_save = Deadline(std::max(kLeastSaveSeconds, kSaveTimeShare * seconds_since(began)));
    }
  });
  console.summarize(report);
}

int conclude(const Options& options, const Cluster& cluster, const Report& report) {
  if (options.json) write_report(*options.json, report);
  if (!report.complete() && interrupt_signal() != 0) return interrupted_exit_code();
  if (cluster.pool && cluster.pool->is_broken()) {
    print_error(fmt::format("MPI process {} stopped answering, which ends the run",
                            *cluster.pool->silent_processes().begin()));
    return kExitFailed;
  }
  if (report.judged_nothing()) {
    print_error("nothing was judged: every case was declined or skipped");
  }
  return report.exit_code();
}

}  // namespace

int judge_cases(const Catalog& catalog, Options options) {
  Cluster cluster;
  if (options.command != Command::kCheck) cluster.launch = join_launch_if_any(options);
  catch_interrupts();
  if (cluster.launch && cluster.launch->process() > 0) return serve_as_relay(*cluster.launch);
  if (cluster.launch) cluster.pool.emplace(*cluster.launch);

  if (options.json) AtomicFile::check_writable(*options.json);
  std::vector<Job> jobs =
      options.command == Command::kRun ? grid_jobs(catalog, options) : file_jobs(options);
  Report report;
  report.selected = jobs.size();
  report.implementation.name =
      options.command == Command::kCheck ? "stored outputs" : options.worker.implementation;
  report.environment = {kVersion,
                        kCommit,
                        cpu_name(),
                        options.command_line,
                        options.worker.seed,
                        options.worker.schedule,
                        utc_now(),
                        cluster.launch ? cluster.launch->processes() : 0};
  try {
    execute(catalog, options, cluster, jobs, report);
  } catch (const Interrupted&) {
    print_error("interrupted before the first case");
  }
  return conclude(options, cluster, report);
}

}  // namespace moe
