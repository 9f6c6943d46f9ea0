#include "harness/cli/judge_cases.hpp"

#include <cstdlib>
#include <ctime>
#include <filesystem>

#include "harness/bench/schedule.hpp"
#include "harness/cli/choose_implementation.hpp"
#include "harness/cli/choose_transport.hpp"
#include "harness/cli/job_list.hpp"
#include "harness/cli/output_files.hpp"
#include "harness/cli/rerun_command.hpp"
#include "harness/cli/runner.hpp"
#include "harness/cli/version.hpp"
#include "harness/compare/merge.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/parallel.hpp"
#include "harness/explore/fuzz.hpp"
#include "harness/mpi/mpi_pool.hpp"
#include "harness/report/console.hpp"
#include "harness/report/report_json.hpp"
#include "harness/report/timing_table.hpp"

namespace moe {
namespace {

constexpr int kMostDefaultJobs = 8;
constexpr double kLeastSaveSeconds = 0.5;
constexpr double kSaveTimeShare = 20;  // saving takes no more than one part in this many
constexpr double kBenchSecondsOnCpu = 0.25;
constexpr double kBenchSecondsOnGpu = 0.5;

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

// The final write reports any error; a run is not worth ending for this one.
void save_progress(const std::string& path, const Report& report) {
  std::error_code unreadable;
  if (std::filesystem::is_other(path, unreadable)) return;  // a pipe takes one report
  try {
    write_report(path, report);
  } catch (const InputError& error) {
    print_error(error.what());
  }
}

// One command's run, on the first process of an MPI launch if there is one.
class Session {
 public:
  Session(const Catalog& catalog, Options options, std::unique_ptr<Launch> launch)
      : catalog_(catalog), options_(std::move(options)), launch_(std::move(launch)) {
    if (launch_) pool_.emplace(*launch_);
    run_or_abandon([&] { list_ = list_jobs(catalog_, options_); });
    settings_.exit_now = [this] { exit_now(); };
    report_.selected = list_.jobs.size();
    report_.implementation.name =
        runs_workers() ? options_.worker.implementation : "stored outputs";
    report_.environment = {kVersion,
                           kCommit,
                           cpu_name(),
                           options_.command_line,
                           options_.worker.seed,
                           options_.worker.schedule,
                           utc_now(),
                           launch_ ? launch_->processes() : 0,
                           kGeneratorVersion};
  }

  int run() {
    try {
      plan();
    } catch (const Interrupted&) {
      print_error("interrupted before the first case");
      return conclude();
    }
    Report blank = report_;
    run_once(0, report_);
    // A whole level is too long to repeat just for the timings' sake.
    if (options_.selection.bench)
      std::erase_if(list_.jobs, [](const Job& job) { return !job.timed; });
    blank.selected = list_.jobs.size();
    for (int run = 1; run < options_.repeat && report_.complete() && blank.selected > 0; ++run) {
      print_line(fmt::format("run {} of {}", run + 1, options_.repeat));
      run_once(run, repeat_.emplace(blank));
      add_repeat(report_, *std::exchange(repeat_, std::nullopt));
    }
    return finish();
  }

 private:
  int finish() {
    for (CaseResult& result : report_.cases)
      apply_waivers(list_.waivers, report_.implementation, result);
    print_timings(report_);
    print_summary(report_);
    return conclude();
  }

  // After an interrupt, while another thread is still deep in a case. Nothing may be destroyed.
  [[noreturn]] void exit_now() {
    console_.reset();
    (repeat_ ? *repeat_ : report_).seconds = seconds_since(start_);
    if (repeat_) add_repeat(report_, std::move(*repeat_));
    report_.cut_short = true;
    try {
      std::_Exit(finish());
    } catch (const InputError& error) {
      print_error(error.what());
      std::_Exit(kExitBadInput);
    }
  }

  bool runs_workers() const { return options_.command != Options::Command::kCheck; }

  GroupSettings group_for(WorkerOptions& worker, ImplementationInfo& about, const char* flag) {
    const Greeting greeting = choose_implementation(worker, flag, timeout_seconds(options_));
    about = greeting.implementation;
    worker_bytes_ = std::max(worker_bytes_, greeting.memory_bytes);
    GroupSettings group;
    group.worker = worker;
    group.timeout_seconds = timeout_seconds(options_);
    group.pool = pool_ ? &*pool_ : nullptr;
    choose_transport(options_, about, launch_.get(), group);
    return group;
  }

  void plan_against() {
    if (launch_) bad_input("--against cannot be used under an MPI launch");
    WorkerOptions worker = options_.worker;
    worker.implementation = options_.against.value_or("");
    ImplementationInfo& other = report_.against.emplace();
    against_ = group_for(worker, other, "--against");
    report_.threshold = options_.rules.threshold;
    if (other.simulated == report_.implementation.simulated) return;
    bad_input(
        "only one of --impl {} and --against {} is simulated, so their times cannot be compared",
        options_.worker.implementation, worker.implementation);
  }

  void plan() {
    if (runs_workers()) {
      allow_many_open_files();
      settings_.workers = group_for(options_.worker, report_.implementation, "--impl");
      if (options_.against) plan_against();
    }
    const ImplementationInfo& about = report_.implementation;
    if (options_.selection.bench && options_.selection.bench_size.empty()) {
      options_.selection.bench_size = about.gpu ? "large" : "small";
      run_or_abandon([&] { list_ = list_jobs(catalog_, options_); });
    }
    const int by_default = about.gpu ? 1 : std::min(usable_cores(), kMostDefaultJobs);
    // Each job has at least one worker, and half the memory is left to further ranks and to
    // tensors.
    const uint64_t fitting = std::max<uint64_t>(available_memory() / 2 / worker_bytes_, 1);
    const uint64_t wanted = launch_ ? 1 : options_.jobs.value_or(by_default);
    settings_.threads = static_cast<int>(std::min(wanted, fitting));
    settings_.shrink_seconds = options_.shrink_seconds;
    for (Job& job : list_.jobs) complete(job);
    const size_t count = report_.selected = list_.jobs.size();
    report_.shard = list_.shard;
    const std::string work = options_.fuzz_seconds
                                 ? fmt::format("random cases for {} s from seed {}",
                                               *options_.fuzz_seconds, options_.worker.seed)
                                 : fmt::format("{} case{}", count, count == 1 ? "" : "s");
    print_line(
        fmt::format("moe-conform {}: {}, {}{}", kVersion, work, describe(about),
                    launch_ ? fmt::format(", on {} MPI processes", launch_->processes()) : ""));
  }

  // Adds what depends on the implementation.
  void complete(Job& job) const {
    const int processes = report_.environment.mpi_processes;
    job.blank.rerun = rerun_command(options_, job, processes);
    job.saved_source =
        fmt::format("{}, run by moe-conform {}", report_.implementation.name, kVersion);
    if (job.shrink_to.empty()) return;
    job.shrunk_rerun = rerun_command(options_, job_for({job.shrink_to, ""}), processes);
    CaseResult failed = job.blank;
    failed.status = Status::kFail;
    if (waived(failed).status == Status::kExpectedFail) job.shrink_to.clear();
  }

  CaseResult waived(CaseResult result) const {
    apply_waivers(list_.waivers, report_.implementation, result);
    return result;
  }

  // Each run has new workers, and another schedule of threads and ranks.
  void run_once(int run, Report& report) {
    if (settings_.workers) settings_.workers->worker.seed = options_.worker.seed + run;
    start_ = Clock::now();
    report.cut_short = options_.selection.bench;
    options_.fuzz_seconds ? fuzz(report) : judge_all(run, report);
    console_.reset();
    if (options_.selection.bench && report.cases.size() == report.selected) {
      try {
        time_all(report);
        report.cut_short = pool_ && pool_->is_broken();
      } catch (const Interrupted&) {
        console_.reset();
        print_error("interrupted while timing");
      }
    }
    report.seconds = seconds_since(start_);
  }

  void record(int run, Report& report, CaseResult result) {
    console_->show(waived(report.cases.emplace_back(std::move(result))));
    report.seconds = seconds_since(start_);
    // A launcher that loses one process may kill the rest without warning.
    if (run > 0 || !launch_ || !options_.json || !next_save_.passed()) return;
    const auto began = Clock::now();
    save_progress(*options_.json, report);
    next_save_ = Deadline(std::max(kLeastSaveSeconds, kSaveTimeShare * seconds_since(began)));
  }

  void judge_all(int run, Report& report) {
    console_.emplace(list_.jobs.size(), run == 0);
    run_jobs(catalog_, list_.jobs, settings_,
             [&](CaseResult result) { record(run, report, std::move(result)); });
  }

  void fuzz(Report& report) {
    const Deadline deadline(options_.fuzz_seconds.value_or(0));
    Fuzzer fuzzer(catalog_, list_.fuzz_from, options_.worker.seed);
    const auto next_job = [&]() -> std::optional<Job> {
      const std::optional<GridCase> drawn = deadline.passed() ? std::nullopt : fuzzer.draw();
      if (!drawn) return std::nullopt;
      Job job = grid_job(*drawn, options_);
      complete(job);
      return job;
    };
    console_.emplace(std::chrono::duration<double>(deadline.seconds()));
    report.cut_short = true;
    run_jobs(catalog_, next_job, settings_, [&](CaseResult result) {
      // Only its values show that such a draw is outside the contract.
      if (result.status == Status::kInvalid) return;
      ++report.selected;
      record(0, report, std::move(result));
    });
    report.cut_short = interrupt_signal() != 0 || (pool_ && pool_->is_broken());
  }

  // The second implementation must pass a case too, or its time would mean nothing.
  void judge_against(std::vector<BenchCase>& cases) const {
    std::vector<Job> jobs;
    jobs.reserve(cases.size());
    for (const BenchCase& bench_case : cases) jobs.push_back(*bench_case.job);
    auto next = cases.begin();
    run_jobs(catalog_, jobs, {against_, settings_.threads, 0, settings_.exit_now},
             [&](const CaseResult& result) {
               if (result.status != Status::kPass)
                 next->against_problem = fmt::format("its status is {}", name_of(result.status));
               ++next;
             });
    throw_if_interrupted();
  }

  void time_all(Report& report) {
    std::vector<BenchCase> cases;
    for (size_t i = 0; i < list_.jobs.size(); ++i) {
      if (list_.jobs[i].timed && report.cases[i].status == Status::kPass) {
        cases.push_back({&list_.jobs[i], &report.cases[i], ""});
      }
    }
    if (cases.empty()) return;
    print_line(fmt::format("timing {} case{}", cases.size(), cases.size() == 1 ? "" : "s"));
    if (against_) judge_against(cases);
    const ImplementationInfo& about = report.implementation;
    BenchSettings settings{
        settings_.workers.value(), against_, about.simulated,
        options_.bench_seconds.value_or(about.gpu ? kBenchSecondsOnGpu : kBenchSecondsOnCpu),
        settings_.exit_now};
    // The simulator's speed depends on its schedule.
    settings.own.worker.seed = options_.worker.seed;
    console_.emplace(cases.size(), false);
    time_cases(catalog_, cases, settings, report.limits,
               [&](const CaseResult& result) { console_->show(waived(result)); });
    console_.reset();
  }

  // Returns whether the machine kept a case from running.
  static bool report_faults(const std::optional<GroupSettings>& group) {
    if (!group) return false;
    const std::optional<std::string> nccl = group->faults->nccl_failure();
    if (nccl && !group->always_nccl) {
      print_error(fmt::format("warning: cases used {} in place of nccl, because {}",
                              kTransportNames[static_cast<size_t>(group->staged)], *nccl));
    }
    const std::optional<std::string> fault = group->faults->first();
    if (fault)
      print_error("this machine could not run every case: " + fault->substr(0, fault->find('\n')));
    return fault.has_value();
  }

  int conclude() const {
    write_output_files(options_, report_);
    if (!report_.complete() && interrupt_signal() != 0) return interrupted_exit_code();
    if (pool_ && pool_->is_broken()) {
      print_error(fmt::format("MPI process {} stopped answering, which ends the run",
                              *pool_->silent_processes().begin()));
      return kExitFailed;
    }
    const bool faulty = std::max(report_faults(settings_.workers), report_faults(against_));
    if (faulty && report_.exit_code() != kExitFailed) return kExitCannotRun;
    if (report_.judged_nothing())
      print_error("nothing was judged: every case was declined or skipped");
    const ExitCode code = report_.exit_code();
    if (code != kExitOk || !against_) return code;
    if (!judge_interleaved(report_).empty())
      return slowdowns(report_).empty() ? kExitOk : kExitFailed;
    print_error("nothing was compared: no case was timed on both implementations");
    return kExitBadInput;
  }

  const Catalog& catalog_;
  Options options_;
  std::unique_ptr<Launch> launch_;
  std::optional<MpiPool> pool_;
  JobList list_;
  RunSettings settings_;
  std::optional<GroupSettings> against_;
  uint64_t worker_bytes_ = 1;
  Report report_;
  std::optional<Report> repeat_;  // the run in progress, after the first
  std::optional<Console> console_;
  Clock::time_point start_;  // of the run in progress
  Deadline next_save_{0};
};

}  // namespace

int judge_cases(const Catalog& catalog, Options options) {
  std::unique_ptr<Launch> launch;
  if (options.command != Options::Command::kCheck) launch = join_launch_if_any(options);
  catch_interrupts();
  if (launch && launch->process() > 0) return serve_as_relay(*launch);
  return Session(catalog, std::move(options), std::move(launch)).run();
}

}  // namespace moe
