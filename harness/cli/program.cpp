#include "harness/cli/program.hpp"

#include <csignal>
#include <filesystem>

#include "harness/cases/case_file.hpp"
#include "harness/cli/choose_implementation.hpp"
#include "harness/cli/judge_cases.hpp"
#include "harness/cli/output_files.hpp"
#include "harness/cli/report_commands.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/report/console.hpp"
#include "harness/worker/plugin_backend.hpp"
#include "harness/worker/worker.hpp"

namespace moe {
namespace {

namespace fs = std::filesystem;
using Command = Options::Command;

int export_cases(const Catalog& catalog, const Options& options) {
  const std::vector<GridCase> cases = select_cases(catalog, options.selection);
  const std::string directory = options.directory.value_or("");
  make_writable_directory(directory);
  catch_interrupts();
  for (const GridCase& grid_case : cases) {
    throw_if_interrupted();
    with_context(grid_case.name, [&] {
      write_case_file(fs::path(directory) / grid_case.file_name(),
                      grid_case.generate(options.worker.seed));
    });
  }
  print_line(fmt::format("wrote {} case file{} to {}", cases.size(), cases.size() == 1 ? "" : "s",
                         directory));
  return kExitOk;
}

int dispatch(const Catalog& catalog, const Options& options) {
  switch (options.command) {
    case Command::kList:
      for (const GridCase& listed : select_cases(catalog, options.selection)) {
        print_line(listed.name);
      }
      return kExitOk;
    case Command::kExport:
      return export_cases(catalog, options);
    case Command::kCompare:
      return compare_command(options);
    case Command::kMerge:
      return merge_command(options);
    case Command::kReport:
      return report_command(options);
    case Command::kDevices:
      print_devices(options.worker);
      return kExitOk;
    default:
      return judge_cases(catalog, options);
  }
}

}  // namespace

int run_program(const std::vector<std::string>& command_line, const Catalog& catalog,
                const BuiltIns& built_ins) {
  (void)std::signal(SIGXFSZ, SIG_IGN);  // under `ulimit -f`, a write then fails with its cause
  if (command_line.size() == 2 && command_line[1] == kWorkerArgument) {
    return serve_as_worker(
        [&](const WorkerOptions& options) { return open_plugin(built_ins, options); });
  }
  (void)std::signal(SIGCHLD, SIG_DFL);  // if inherited as ignored, workers' exits could not be read
  try {
    const std::optional<Options> options = parse_options(command_line, catalog);
    if (options && !options->standard_output.empty()) reserve_standard_output();
    const int code = options ? dispatch(catalog, *options) : kExitOk;
    // A terminal that hung up takes no more text, and the signal is then the cause to report.
    if (code <= kExitFailed) check_printed();
    return code;
  } catch (const InputError& error) {
    print_error(error.what());
    return kExitBadInput;
  } catch (const MachineError& error) {
    print_error(error.what());
    return kExitCannotRun;
  } catch (const std::bad_alloc&) {
    print_error("not enough memory");
    return kExitCannotRun;
  } catch (const Interrupted&) {
    return interrupted_exit_code();
  }
}

}  // namespace moe
