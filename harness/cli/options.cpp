#include "harness/cli/options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>

#include "harness/cases/grid.hpp"
#include "harness/cli/version.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

using Command = Options::Command;

constexpr const char* kFooter =
    "With no command, runs the selected cases.\n"
    "Exit status: 0 all well, 1 a case failed, 2 bad usage or input, 3 this machine cannot run it.";

class Parser {
 public:
  Parser(Options& options, const Catalog& catalog) : options_(options) {
    for (const Suite& suite : catalog.suites) suites_ += suite.name + ",";
    app_.set_version_flag("--version", fmt::format("moe-conform {} ({})", kVersion, kCommit));
    app_.footer(kFooter);
    app_.require_subcommand(0, 1);
    app_.allow_extras();  // so that `check_extras` can suggest a name
    add_run(app_);

    add_run(command(Command::kRun, "run", "Run the selected cases (the default)"));
    add_selection(command(Command::kList, "list", "Print the selected cases' names"));

    CLI::App& exporter = command(Command::kExport, "export", "Write case files, inputs only");
    add_selection(exporter);
    add_seed(exporter);
    add_text(exporter, "--dir", "DIR", options_.directory, "Where to write them")->required();

    CLI::App& check = command(Command::kCheck, "check", "Judge the outputs stored in case files");
    add_files(check);
    add_reporting(check);

    CLI::App& replay =
        command(Command::kReplay, "replay", "Run an implementation on case files' inputs");
    add_files(replay);
    add_execution(replay);
    add_reporting(replay);
    add_text(replay, "--dir", "DIR", options_.directory, "Save the files there, with new outputs");

    add_nccl(command(Command::kDevices, "devices", "Say what can run here, and why not"));
  }

  bool parse(std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);  // as CLI11 takes them
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return false;
    } catch (const CLI::ParseError& error) {
      check_extras();
      bad_input("{}; see --help", error.what());
    }
    check_extras();
    check_misplaced();
    return true;
  }

 private:
  CLI::App& command(Command which, const char* name, const char* description) {
    CLI::App* added = app_.add_subcommand(name, description);
    added->footer("");
    added->callback([this, which] { options_.command = which; });
    return *added;
  }

  template <class Target>
  static CLI::Option* add_text(CLI::App& app, const char* flag, const char* word, Target& target,
                               const std::string& help) {
    return app
        .add_option_function<std::string>(
            flag, [&target](const std::string& text) { target = text; }, help)
        ->type_name(word);
  }

  static CLI::Option* add_list(CLI::App& app, const char* flag, const std::string& word,
                               std::vector<std::string>& target, const char* help) {
    return app.add_option(flag, target, help)->type_name(word)->allow_extra_args(false);
  }

  template <class Store>
  static void add_field(CLI::App& app, const Field& field, const std::string& word,
                        const char* help, Store store) {
    app.add_option_function<std::string>(
           field.name, [=](const std::string& text) { store(field.parse(text)); }, help)
        ->type_name(word);
  }

  void add_run(CLI::App& app) {
    add_selection(app);
    add_execution(app);
    add_reporting(app);
  }

  void add_selection(CLI::App& app) {
    Selection& selection = options_.selection;
    add_list(app, "--suite", suites_ + "all", selection.suites, "Suites to take [all]")
        ->delimiter(',');
    add_text(app, "--level", "quick|full|nightly", selection.level, "How many cases [quick]");
    add_list(app, "--filter", "GLOB", selection.filters,
             "Only names that match; a whole name runs that case at any level");
    add_text(app, "--shard", "I/N", selection.shard, "Only the I-th of N parts, from 1");
    add_list(app, "--grid", "FILE", selection.grids,
             "Your own grid, in place of the built-in ones");
  }

  void add_seed(CLI::App& app) {
    const auto store = [this](const std::string& text) {
      const char* end = text.data() + text.size();
      const auto [stop, error] = std::from_chars(text.data(), end, options_.worker.seed);
      if (error != std::errc() || stop != end) {
        bad_input("--seed takes a whole number from 0 to 2^64 - 1, not '{}'", text);
      }
    };
    app.add_option_function<std::string>("--seed", store, "Seed of inputs and schedules [0]")
        ->type_name("N");
  }

  void add_nccl(CLI::App& app) {
    add_text(app, "--nccl", "PATH", options_.worker.nccl, "libnccl.so.2, or its folder [search]");
  }

  void add_execution(CLI::App& app) {
    WorkerOptions& worker = options_.worker;
    add_text(app, "--impl", "auto|cuda|cuda-sim|PATH", worker.implementation,
             "What to test [auto]");
    add_seed(app);
    add_field(app, Field::real("--timeout", 0.001, 1e7), "SECONDS",
              "Limit for one case [quick 60, full 300, nightly 1800]",
              [this](const Value& value) { options_.timeout_seconds = std::get<double>(value); });
    add_field(app, Field::choice("--schedule", {"random", "forward", "reversed"}),
              "random|forward|reversed", "Order of simulated threads [random]",
              [&worker](const Value& value) { worker.schedule = std::get<std::string>(value); });
    add_field(app, Field::choice("--transport", {"auto", "nccl", "local", "mpi"}),
              "auto|nccl|local|mpi", "What carries data between ranks [auto]",
              [this](const Value& value) { options_.transport = std::get<std::string>(value); });
    app.add_flag_callback(
        "--no-guards", [&worker] { worker.guards = false; },
        "Exact-size buffers, for compute-sanitizer");
    add_nccl(app);
  }

  void add_reporting(CLI::App& app) {
    add_text(app, "--json", "FILE", options_.json, "Write the report there");
    add_field(app, Field::integer("--jobs", 1, 256), "N",
              "Cases at a time [one a core, up to 8; on a GPU, 1]", [this](const Value& value) {
                options_.jobs = static_cast<int>(std::get<int64_t>(value));
              });
  }

  void add_files(CLI::App& app) {
    app.add_option("files", options_.files, "Case files, or folders of them")
        ->type_name("FILE|DIR")
        ->required();
  }

  const CLI::App& chosen() const {
    const std::vector<CLI::App*> commands = app_.get_subcommands();
    return commands.empty() ? app_ : *commands.front();
  }

  void check_extras() const {
    std::vector<std::string> extras = app_.remaining(true);
    std::erase(extras, "--");
    if (extras.empty()) return;
    const std::string& word = extras.front();
    std::vector<std::string> known;
    if (word.starts_with("-")) {
      for (const CLI::Option* option : chosen().get_options()) {
        if (option->nonpositional()) known.push_back(option->get_name());
      }
      unknown_name("option", word.substr(0, word.find('=')), known);
    }
    if (&chosen() != &app_) bad_input("unexpected argument '{}'; see --help", word);
    for (const CLI::App* command : app_.get_subcommands({})) known.push_back(command->get_name());
    unknown_name("command", word, known);
  }

  // An option before a command that does not take it would otherwise be dropped in silence.
  void check_misplaced() const {
    for (const CLI::Option* option : app_.get_options()) {
      if (option->count() > 0 && chosen().get_option_no_throw(option->get_name()) == nullptr) {
        bad_input("`{}` does not take {}", chosen().get_name(), option->get_name());
      }
    }
  }

  Options& options_;
  std::string suites_;
  CLI::App app_{"Conformance tests for Mixture-of-Experts kernels.", "moe-conform"};
};

}  // namespace

double timeout_seconds(const Options& options) {
  constexpr std::array<double, 3> kByLevel{60, 300, 1800};
  return options.timeout_seconds.value_or(
      kByLevel[static_cast<size_t>(parse_level(options.selection.level))]);
}

std::optional<Options> parse_options(const std::vector<std::string>& command_line,
                                     const Catalog& catalog) {
  Options options;
  options.command_line = command_line;
  options.worker.implementation = "auto";
  Parser parser(options, catalog);
  if (!parser.parse({command_line.begin() + 1, command_line.end()})) return std::nullopt;
  return options;
}

}  // namespace moe
