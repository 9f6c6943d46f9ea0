// What `--grid` does with a file, and `--filter` with the names that come of it.
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/grids/grid.hpp"
#include "suites/catalog.hpp"
#include "tests/fuzz/json_spans.hpp"
#include "tests/fuzz/mutate_json.hpp"
#include "tests/fuzz/target.hpp"

namespace moe::fuzz {
namespace {

constexpr double kLargestGeneratedBytes = 32 << 10;
constexpr size_t kNamesReadBack = 16;

// Each family is a seed, but for those that are slow to expand: the higher levels, and `pairs`.
std::vector<std::string> grid_seeds() {
  std::vector<std::string> seeds{project_file("tests/fuzz/seeds/grid.json")};
  for (const Suite& suite : catalog().suites) {
    for (std::string& grid : with_each_item_alone(suite.grid, "families")) {
      const std::vector<JsonSpan> spans = find_spans(grid);
      if (text_of(spans, "level").empty() && text_of(spans, "cover") != "pairs") {
        seeds.push_back(std::move(grid));
      }
    }
  }
  return seeds;
}

const std::vector<Field>& likely_axes(const std::vector<JsonSpan>& spans) {
  const Operation* likely = catalog().suites.front().operations.front();
  for (const Suite& suite : catalog().suites) {
    if (suite.name != text_of(spans, "suite")) continue;
    likely = suite.operations.front();
    for (const Operation* operation : suite.operations) {
      if (operation->name == text_of(spans, "op")) likely = operation;
    }
  }
  return likely->axes;
}

std::string mutate_grid(const std::string& text, const std::string& donor, Dice& dice) {
  const std::vector<JsonSpan> spans = find_spans(text);
  std::vector<JsonSpan> objects;
  for (const JsonSpan& span : spans) {
    const bool holds_axes = span.key == "axes" || span.key == "with";
    if (holds_axes && span.value.starts_with('{')) objects.push_back(span);
  }
  if (objects.empty() || dice.one_in(2)) return mutate_json(text, donor, dice);
  return set_a_field(text, dice.pick(objects).value, likely_axes(spans), dice);
}

void check_name_reads_back(const GridCase& listed) {
  try {
    const GridCase named = GridCase::from_name(catalog(), listed.name);
    if (named.name != listed.name || named.axes != listed.axes) bad_input("it is {}", named.name);
  } catch (const InputError& error) {
    throw std::logic_error(fmt::format("{} does not read back: {}", listed.name, error.what()));
  }
}

void use_grid(const std::string& path) {
  const std::vector<GridCase> cases =
      expand_grid(catalog(), read_text_file(path, kMaxGridBytes), Level::kNightly,
                  {kBenchSizes.begin(), kBenchSizes.end()});
  const GridCase* small = nullptr;
  for (size_t i = 0; i < cases.size(); i += cases.size() / kNamesReadBack + 1) {
    check_name_reads_back(cases[i]);
    cases[i].file_name();
    if (cases[i].footprint() <= kLargestGeneratedBytes) small = &cases[i];
  }
  // The footprint budgets memory, so a case that claims to be small must be.
  if (small != nullptr) small->generate(0);
}

}  // namespace

const Target kGridTarget{"grid", grid_seeds, mutate_grid, use_grid};

}  // namespace moe::fuzz
