#include "harness/grids/grid_case.hpp"

#include <algorithm>
#include <cctype>

#include "harness/cases/case_file.hpp"
#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"
#include "harness/spec/validate.hpp"

namespace moe {
namespace {

constexpr std::string_view kOperationPrefix = "op=";
constexpr size_t kLongestFamily = 64;
constexpr size_t kLongestFileStem = 220;

enum class Named : uint8_t { kAllAxes, kAxesOfTheData };

std::string name_of(const GridCase& grid_case, Named named) {
  const Operation& operation = *grid_case.operation;
  std::vector<std::string> parts;
  if (&operation != grid_case.suite->operations.front()) {
    parts.push_back(fmt::format("{}{}", kOperationPrefix, operation.name));
  }
  for (const Field& axis : operation.axes) {
    const Value* value = grid_case.axes.find(axis.name);
    if (named == Named::kAxesOfTheData && axis.keeps_data) continue;
    if (value != nullptr && *value != axis.fallback) {
      parts.push_back(axis.name + "=" + to_string(*value));
    }
  }
  return fmt::format("{}/{}/{}", grid_case.suite->name, grid_case.family, join(parts, ","));
}

}  // namespace

GridCase GridCase::make(const Suite& suite, const Operation& operation, const std::string& family,
                        const Settings& axes) {
  GridCase made{&suite, &operation, family, resolve(operation.axes, axes, "axis"), {}};
  validate_axes(operation, made.axes);
  made.name = name_of(made, Named::kAllAxes);
  return made;
}

GridCase GridCase::from_name(const Catalog& catalog, const std::string& name) {
  const std::vector<std::string> parts = split(name, '/');
  if (parts.size() != 3) bad_input("a case name has the form suite/family/axis=value,...");
  const Suite& suite = catalog.suite(parts[0]);
  check_family_name(parts[1]);
  const Operation* operation = suite.operations.front();
  Settings axes;
  for (const std::string& setting : split(parts[2], ',')) {
    const size_t equals = setting.find('=');
    if (equals == std::string::npos) bad_input("'{}' is not of the form axis=value", setting);
    const std::string axis = setting.substr(0, equals);
    const std::string value = setting.substr(equals + 1);
    if (setting.starts_with(kOperationPrefix)) {
      operation = &suite.operation(value);
    } else if (axes.find(axis) != nullptr) {
      bad_input("the axis '{}' is given twice", axis);
    } else {
      axes.set(axis, find_field(operation->axes, axis, "axis").parse(value));
    }
  }
  return make(suite, *operation, parts[1], axes);
}

CaseData GridCase::generate(uint64_t seed, uint32_t salt) const {
  const RandomStream random = RandomStream(seed, salt).fork(name_of(*this, Named::kAxesOfTheData));
  CaseData data;
  for (const Field& attribute : operation->attributes) {
    if (const Value* value = axes.find(attribute)) data.attributes.set(attribute.name, *value);
  }
  data.ranks.resize(axes[kRanks]);
  operation->generate(axes, random, data);
  data.operation = operation->name;
  data.notes = {{"case", name},
                {"seed", std::to_string(seed)},
                {"generator_version", std::to_string(kGeneratorVersion)}};
  validate_inputs(*operation, data);
  return data;
}

double GridCase::footprint() const { return moe::footprint(*operation, axes); }

std::string GridCase::file_name() const {
  const size_t longest = name.rfind('/') + kLongestFileStem;
  const std::string stem =
      name.size() <= longest ? name
                             : fmt::format("{}-{:016x}", name.substr(0, longest), hash_text(name));
  return stem + std::string(kCaseFileExtension);
}

void check_family_name(const std::string& family) {
  const bool plain = std::ranges::all_of(
      family, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; });
  if (!plain || family.empty() || family.size() > kLongestFamily) {
    bad_input("a family's name is 1 to {} letters, digits, '_' or '-', not '{}'", kLongestFamily,
              family.substr(0, 2 * kLongestFamily));
  }
}

}  // namespace moe
