#include "harness/cli/job_list.hpp"

#include <filesystem>

#include "harness/cli/output_files.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/explore/fuzz.hpp"
#include "harness/worker/implementation.hpp"

namespace moe {
namespace {

// The other ending keeps it from replacing the file that it came from.
std::string shrunk_path(const Options& options, const std::string& relative) {
  std::filesystem::path path = std::filesystem::path(options.shrink_directory) / relative;
  return path.replace_extension(fmt::format(".shrunk{}", kCaseFileExtension));
}

std::vector<Job> file_jobs(const Options& options) {
  std::vector<Job> jobs;
  std::map<std::string, std::string> source_of;
  for (const CaseFilePath& file : find_case_files(options.files)) {
    Job& job = jobs.emplace_back(job_for(file));
    if (options.directory) job.save_to = std::filesystem::path(*options.directory) / file.relative;
    if (options.shrink) job.shrink_to = shrunk_path(options, file.relative);
    for (const std::string& target : {job.save_to, job.shrink_to}) {
      const auto [other, added] = source_of.emplace(target, file.path);
      if (added || target.empty()) continue;
      bad_input("{} and {} would both be saved as {}", other->second, file.path, target);
    }
  }
  return jobs;
}

std::vector<std::string> names_of(const std::vector<GridCase>& cases) {
  std::vector<std::string> names(cases.size());
  std::ranges::transform(cases, names.begin(), &GridCase::name);
  return names;
}

ShardInfo describe_shard(const Catalog& catalog, Selection selection) {
  const Shard shard = parse_shard(std::exchange(selection.shard, ""));
  const std::vector<std::string> whole = names_of(select_cases(catalog, selection));
  uint64_t hash = 0;
  for (const std::string& name : whole) hash += hash_text(name);
  return {shard.index, shard.count, whole.size(), fmt::format("{:016x}", hash)};
}

// A file's case goes by the name stored in it, if it has one.
std::string final_name(const Job& job) {
  try {
    const std::string stored = job.blank.file.empty() ? "" : job.load().notes["case"];
    return stored.empty() ? job.blank.name : stored;
  } catch (const InputError&) {
    return job.blank.name;  // the run will say what is wrong with it
  }
}

// A waiver for a case outside this selection is fine. One for no case at all is a typo, or stale.
void check_waivers(const Catalog& catalog, const Options& options, const JobList& list) {
  if (list.waivers.empty()) return;
  std::vector<std::string> names(list.jobs.size());
  std::ranges::transform(list.jobs, names.begin(), final_name);
  std::vector<Waiver> open = unmatched(list.waivers, names);
  std::erase_if(open, [](const Waiver& waiver) {
    return waiver.pattern.find(fmt::format("/{}/", kFuzzFamily)) != std::string::npos;
  });
  for (const std::vector<std::string>& grids : {options.selection.grids, {}}) {
    if (open.empty()) return;
    Selection everything;
    everything.level = "nightly";
    everything.bench = true;
    everything.grids = grids;
    open = unmatched(open, names_of(select_cases(catalog, everything)));
    if (grids.empty()) break;
  }
  if (open.empty()) return;
  bad_input(
      "{}: the pattern '{}' matches no case at any level; it must match a whole name, as "
      "'*switch*' does",
      open.front().origin, open.front().pattern);
}

}  // namespace

Job grid_job(const GridCase& grid_case, const Options& options) {
  Job job = job_for(grid_case, options.worker.seed);
  if (options.shrink) job.shrink_to = shrunk_path(options, grid_case.file_name());
  return job;
}

JobList list_jobs(const Catalog& catalog, const Options& options) {
  JobList list;
  if (options.fuzz_seconds) {
    list.fuzz_from = select_cases(catalog, options.selection);
  } else if (options.command == Options::Command::kRun) {
    for (const GridCase& grid_case : select_cases(catalog, options.selection)) {
      list.jobs.push_back(grid_job(grid_case, options));
    }
    if (!options.selection.shard.empty()) list.shard = describe_shard(catalog, options.selection);
  } else {
    list.jobs = file_jobs(options);
  }
  std::vector<std::string> inputs = options.selection.grids;
  for (const std::string& path : options.waivers) {
    std::ranges::move(read_waivers(path), std::back_inserter(list.waivers));
    inputs.push_back(path);
  }
  for (const Job& job : list.jobs) {
    if (!job.blank.file.empty()) inputs.push_back(job.blank.file);
  }
  for (const std::string& name : {options.worker.implementation, options.against.value_or("")}) {
    if (!is_built_in(name)) inputs.push_back(name);
  }
  check_output_files(options, inputs);
  check_waivers(catalog, options, list);
  // A pattern cannot foresee which random cases will fail.
  for (Waiver& waiver : list.waivers) waiver.strict &= !options.fuzz_seconds;
  if (options.directory) make_writable_directory(*options.directory);
  if (options.shrink) make_writable_directory(options.shrink_directory);
  return list;
}

}  // namespace moe
