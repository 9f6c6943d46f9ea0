#include "tests/plugin/common/variant.hpp"

#include <map>
#include <stdexcept>
#include <utility>

namespace variants {
namespace {

auto& registry() {
  static std::multimap<std::string, std::function<void()>> by_name;
  return by_name;
}

}  // namespace

Variant::Variant(const std::string& name, std::function<void()> replace_steps) {
  registry().emplace(name, std::move(replace_steps));
}

void apply_variant(const std::string& name) {
  const size_t count = registry().count(name);
  if (count == 0) throw std::runtime_error("no variant is named '" + name + "'");
  if (count > 1) throw std::runtime_error("several variants are named '" + name + "'");
  registry().find(name)->second();
}

}  // namespace variants

const char* moe_test_variant_names() {
  static std::string names;
  names.clear();
  for (const auto& entry : variants::registry()) names += entry.first + "\n";
  return names.c_str();
}
