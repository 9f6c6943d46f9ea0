#include "harness/cases/selection.hpp"

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "harness/cases/grid.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

struct Shard {
  uint64_t index = 1;
  uint64_t count = 1;

  // By the name alone, so that new cases move no old one to another shard.
  bool holds(const GridCase& grid_case) const {
    return hash_text(grid_case.name) % count == index - 1;
  }
};

Shard parse_shard(const std::string& text) {
  if (text.empty()) return {};
  const auto number = [](const std::string& digits) {
    uint64_t value = 0;
    const char* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, value).ptr == end ? value : 0;
  };
  const std::vector<std::string> parts = split(text, '/');
  const Shard shard{number(parts.front()), number(parts.back())};
  if (parts.size() != 2 || shard.index < 1 || shard.index > shard.count) {
    bad_input("--shard takes I/N with I from 1 to N, such as 1/4, not '{}'", text);
  }
  return shard;
}

std::vector<const Suite*> chosen_suites(const Catalog& catalog,
                                        const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name != "all") catalog.suite(name);
  }
  const bool all = names.empty() || std::ranges::count(names, "all") > 0;
  std::vector<const Suite*> suites;
  for (const Suite& suite : catalog.suites) {
    if (all || std::ranges::count(names, suite.name) > 0) suites.push_back(&suite);
  }
  return suites;
}

std::vector<GridCase> grid_cases(const Catalog& catalog, const Selection& selection,
                                 const std::vector<const Suite*>& suites, Level level) {
  std::vector<GridCase> cases;
  const auto add = [&](std::string_view json) {
    std::ranges::move(expand_grid(catalog, json, level), std::back_inserter(cases));
  };
  for (const std::string& path : selection.grids) {
    with_context(path, [&] { add(read_text_file(path, kMaxGridBytes)); });
  }
  if (selection.grids.empty()) {
    for (const Suite* suite : suites) add(suite->grid);
  }
  return cases;
}

bool is_whole_name(const std::string& filter) {
  return filter.find_first_of("*?") == std::string::npos && std::ranges::count(filter, '/') == 2 &&
         filter.find('=') != std::string::npos;
}

}  // namespace

std::vector<GridCase> select_cases(const Catalog& catalog, const Selection& selection) {
  const std::vector<const Suite*> suites = chosen_suites(catalog, selection.suites);
  const Level level = parse_level(selection.level);
  const Shard shard = parse_shard(selection.shard);
  const auto in_suites = [&](const GridCase& c) { return std::ranges::count(suites, c.suite) > 0; };

  std::vector<GridCase> named;
  std::vector<std::string> globs;
  for (const std::string& filter : selection.filters) {
    if (!is_whole_name(filter)) {
      globs.push_back(filter);
      continue;
    }
    named.push_back(
        with_context("--filter " + filter, [&] { return GridCase::from_name(catalog, filter); }));
    if (!in_suites(named.back())) bad_input("--filter {} is outside the chosen suites", filter);
  }
  if (selection.filters.empty()) globs.emplace_back("*");

  std::vector<GridCase> cases;
  if (!globs.empty() || !selection.grids.empty()) {
    cases = grid_cases(catalog, selection, suites, level);
    std::erase_if(cases, std::not_fn(in_suites));
  }
  if (cases.empty() && named.empty()) {
    bad_input("the grid has no cases in the chosen suites at the level {}", selection.level);
  }
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(cases,
                             [&](const GridCase& c) { return glob_matches(glob, c.name); })) {
      bad_input(
          "--filter '{}' matches no case at the level {}; it must match a whole name, as "
          "'*switch*' does, and `list` prints the names",
          glob, selection.level);
    }
  }
  std::erase_if(cases, [&](const GridCase& c) {
    return std::ranges::none_of(globs,
                                [&](const std::string& g) { return glob_matches(g, c.name); });
  });
  std::ranges::move(named, std::back_inserter(cases));

  std::unordered_set<std::string> seen;
  std::erase_if(cases,
                [&](const GridCase& c) { return !shard.holds(c) || !seen.insert(c.name).second; });
  if (cases.empty()) bad_input("shard {} has none of the selected cases", selection.shard);
  return cases;
}

}  // namespace moe
