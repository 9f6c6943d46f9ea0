#include "harness/cli/options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <sstream>

#include "harness/cases/grid.hpp"
#include "harness/cli/version.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"
#include "harness/report/console.hpp"

namespace moe {
namespace {

using Command = Options::Command;

constexpr const char* kFooter =
    "With no command, runs the selected cases. An output FILE of - is standard output.\n"
    "Exit status: 0 all well, 1 a failure, a regression or no pass, 2 bad usage or input,\n"
    "3 this machine cannot run it.";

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

    add_compare(command(Command::kCompare, "compare", "Gate a new report on a baseline"));
    add_merge(command(Command::kMerge, "merge", "Join the reports of shards, or of repeats"));
    CLI::App& report = command(Command::kReport, "report", "Make one HTML page of reports");
    add_reports(report, "REPORT.json", "The reports");
    add_output(report, "--html", options_.html, "Write the page there")->required();
    add_nccl(command(Command::kDevices, "devices", "Say what can run here, and why not"));
  }

  bool parse(std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);  // as CLI11 takes them
    try {
      app_.parse(arguments);
    } catch (const CLI::Success& request) {
      std::stringstream text;
      app_.exit(request, text);
      for (std::string line; std::getline(text, line);) print_line(line);
      return false;
    } catch (const CLI::ParseError& error) {
      check_extras();
      bad_input("{}; see --help", error.what());
    }
    check_extras();
    check_misplaced();
    check_combinations();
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

  CLI::Option* add_output(CLI::App& app, const char* flag, std::optional<std::string>& path,
                          const char* help) {
    const auto store = [this, flag, &path](const std::string& text) {
      if (text != "-") {
        path = text;
        return;
      }
      const std::string other = std::exchange(options_.standard_output, flag);
      if (!other.empty() && other != flag)
        bad_input("{} and {} cannot both write to standard output", other, flag);
    };
    return app.add_option_function<std::string>(flag, store, help)->type_name("FILE");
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
    add_text(app, "--against", "IMPL", options_.against,
             "Time this too, in alternation, and fail if it is faster");
    add_threshold(app);
    add_field(app, Field::real("--fuzz", 0.001, 1e7), "SECONDS",
              "Run random variations of the selected cases for this long",
              [this](const Value& value) { options_.fuzz_seconds = std::get<double>(value); });
    add_field(app, Field::real("--bench-time", 0.001, 3600), "SECONDS",
              "Time budget of a case [0.25; on a GPU, 0.5]",
              [this](const Value& value) { options_.bench_seconds = std::get<double>(value); });
    add_output(app, "--benchmark-out", options_.benchmark_out,
               "Write Google Benchmark's JSON there");
  }

  // "5", "5%" and "0.05" all look right to somebody, so a bare fraction is refused.
  void add_threshold(CLI::App& app) {
    const auto store = [this](std::string_view text) {
      const bool has_sign = text.ends_with('%');
      const double percent =
          std::get<double>(Field::real("--threshold", 0, 1e6)
                               .parse(text.substr(0, text.size() - (has_sign ? 1 : 0))));
      if (!has_sign && percent > 0 && percent < 1) {
        bad_input("--threshold {} is ambiguous: write {:g}% or {}%", text, 100 * percent, text);
      }
      options_.rules.threshold = percent / 100;
    };
    app.add_option_function<std::string>("--threshold", store, "Least slowdown that fails [5%]")
        ->type_name("PERCENT");
  }

  CLI::Option* add_reports(CLI::App& app, const char* word, const char* help) {
    return app.add_option("reports", options_.files, help)->type_name(word)->required();
  }

  void add_compare(CLI::App& app) {
    CompareRules& rules = options_.rules;
    add_reports(app, "BASELINE.json NEW.json", "The two reports")->expected(2);
    add_threshold(app);
    app.add_flag("--allow-simulator", rules.allow_simulator,
                 "Accept a change from a real GPU to none");
    app.add_flag("--allow-transport-change", rules.allow_transport_change,
                 "Accept a change from NCCL to another transport, or to shared GPUs");
    app.add_flag("--allow-ungated-times", rules.allow_ungated_times,
                 "Accept that some of the baseline's times cannot be gated");
    app.add_flag("--gate-times", rules.gate_times_across_devices,
                 "Gate times even between different devices");
    app.add_flag("--same-inputs", rules.same_inputs, "Fail where a case's inputs differ");
    add_output(app, "--json", options_.json, "Write the whole comparison there");
    add_output(app, "--markdown", options_.markdown, "Write it there for a pull request");
    add_output(app, "--junit", options_.junit,
               "Write the new cases, and a failure for each regression");
  }

  void add_merge(CLI::App& app) {
    add_reports(app, "SHARD.json", "The reports");
    app.add_flag("--repeats", options_.merge_repeats,
                 "They are runs of the same cases, not shards");
    add_output(app, "--json", options_.json, "Write the joined report there")->required();
    add_output(app, "--junit", options_.junit, "Write it as JUnit XML too");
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
    app.add_flag("--bench", selection.bench, "Take the benchmark cases, and time those that pass");
    add_field(
        app, Field::choice("--bench-size", {kBenchSizes.begin(), kBenchSizes.end()}), "small|large",
        "Which of them [a run: large on a GPU, else small; otherwise both]",
        [&selection](const Value& value) { selection.bench_size = std::get<std::string>(value); });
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
             "What to test; a path is a plug-in, or a Python adapter if it ends in .py [auto]");
    add_text(app, "--python", "PATH", worker.python, "The interpreter that runs an adapter");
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
    app.add_flag("--ignore-launcher", options_.ignore_launcher,
                 "Run alone, even if mpirun, srun or torchrun started this process");
    app.add_flag_callback(
        "--no-guards", [&worker] { worker.guards = false; },
        "Exact-size buffers, for compute-sanitizer");
    add_nccl(app);
    add_field(app, Field::integer("--repeat", 1, kMostRuns), "N",
              "Run N times, with new workers, and show what changes [1]",
              [this](const Value& value) {
                options_.repeat = static_cast<int>(std::get<int64_t>(value));
              });
    app.add_flag("--shrink", options_.shrink, "Cut each failing case down, and save it");
    add_text(app, "--shrink-dir", "DIR", options_.shrink_directory, "Where to save them [shrunk]");
    add_field(app, Field::real("--shrink-time", 0.001, 1e7), "SECONDS",
              "Time budget of a case [60]",
              [this](const Value& value) { options_.shrink_seconds = std::get<double>(value); });
  }

  void add_reporting(CLI::App& app) {
    add_output(app, "--json", options_.json, "Write the report there");
    add_output(app, "--junit", options_.junit, "Write it as JUnit XML");
    add_list(app, "--waivers", "FILE", options_.waivers,
             "Known failures, which do not fail the run");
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

  void check_combinations() const {
    const auto is_given = [this](const char* flag) {
      return std::ranges::any_of(std::array{&app_, &chosen()}, [&](const CLI::App* app) {
        const CLI::Option* option = app->get_option_no_throw(flag);
        return option != nullptr && option->count() > 0;
      });
    };
    for (const char* flag : {"--against", "--bench-size", "--bench-time", "--benchmark-out"}) {
      if (is_given(flag) && !options_.selection.bench) bad_input("{} needs --bench", flag);
    }
    for (const char* flag : {"--shrink-dir", "--shrink-time"}) {
      if (is_given(flag) && !options_.shrink) bad_input("{} needs --shrink", flag);
    }
    for (const char* flag : {"--bench", "--repeat"}) {
      if (is_given(flag) && options_.fuzz_seconds) bad_input("--fuzz cannot be used with {}", flag);
    }
    if (is_given("--shard") && options_.fuzz_seconds) {
      bad_input("--fuzz cannot be used with --shard; give each job its own --seed");
    }
    if (options_.command == Command::kRun && is_given("--threshold") && !options_.against)
      bad_input("--threshold needs --against");
  }

  Options& options_;
  std::string suites_;
  CLI::App app_{"Conformance tests for Mixture-of-Experts kernels.", "moe-conform"};
};

}  // namespace

double timeout_seconds(const Options& options) {
  constexpr std::array<double, 3> kByLevel{60, 300, 1800};
  return options.timeout_seconds.value_or(
      kByLevel[static_cast<size_t>(parse_level(options.selection.level_name()))]);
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
