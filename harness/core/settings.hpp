#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "harness/core/json.hpp"

namespace moe {

using Value = std::variant<bool, int64_t, double, std::string>;

// The shortest text that reads back as the same value.
std::string to_string(const Value& value);
Json to_json(const Value& value);

// Named values in a fixed order: an operation's attributes, or a case's axes.
class Settings {
 public:
  using Entry = std::pair<std::string, Value>;

  Settings() = default;
  Settings(std::initializer_list<Entry> entries) : entries_(entries) {}

  void set(std::string_view name, Value value);
  const Value* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  bool flag(std::string_view name) const { return std::get<bool>(at(name)); }
  int64_t integer(std::string_view name) const { return std::get<int64_t>(at(name)); }
  double real(std::string_view name) const { return std::get<double>(at(name)); }
  const std::string& text(std::string_view name) const { return std::get<std::string>(at(name)); }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool operator==(const Settings&) const = default;

 private:
  const Value& at(std::string_view name) const;

  std::vector<Entry> entries_;
};

Json to_json(const Settings& settings);

// Reads an object of scalars. A null stands for an absent value.
Settings settings_from_json(const Json& object);
Value value_from_json(const Json& scalar, std::string_view name);

// The values that one attribute or axis may take.
struct Field {
  enum class Kind : uint8_t { kFlag, kInteger, kReal, kChoice };

  std::string name;
  Kind kind = Kind::kFlag;
  std::optional<Value> fallback;
  bool required = false;
  double least = 0;
  double most = 0;
  std::vector<std::string> choices;

  static Field flag(std::string name, bool fallback = false);
  static Field integer(std::string name, int64_t least, int64_t most);
  static Field real(std::string name, double least,
                    double most = std::numeric_limits<float>::max());
  static Field choice(std::string name, std::vector<std::string> choices);  // the first by default

  Field by_default(const Value& value) const;
  Field mandatory() const;

  // Converts to this field's kind, or throws an input error. "2" is a number, and "True" or 1 a
  // flag.
  Value accept(const Value& value) const;
  Value parse(std::string_view text) const;
};

// `noun` says in errors what a field is: "attribute" or "axis".
const Field& find_field(const std::vector<Field>& fields, std::string_view name,
                        std::string_view noun);

// Checks `given`, fills in the defaults, and orders the result as `fields`.
Settings resolve(const std::vector<Field>& fields, const Settings& given, std::string_view noun);

}  // namespace moe
