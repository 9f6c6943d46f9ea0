// Reads large JSON files quickly. Every error is an input error that names the key.
#pragma once

#include <simdjson.h>

#include <optional>
#include <string>

#include "harness/core/errors.hpp"

namespace moe {

class JsonView {
 public:
  JsonView(simdjson::dom::element element, std::string_view key) : element_(element), key_(key) {}

  bool is_object() const { return element_.is_object(); }
  simdjson::dom::element element() const { return element_; }

  // A null counts as absent.
  std::optional<JsonView> find(std::string_view key) const {
    simdjson::dom::element found;
    if (as<simdjson::dom::object>("an object").at_key(key).get(found) != simdjson::SUCCESS ||
        found.is_null())
      return std::nullopt;
    return JsonView(found, key);
  }
  JsonView operator[](std::string_view key) const {
    const std::optional<JsonView> found = find(key);
    if (!found) bad_input("'{}' is missing", key);
    return *found;
  }

  std::string text() const { return std::string(as<std::string_view>("text")); }
  bool flag() const { return as<bool>("true or false"); }
  double number() const { return as<double>("a number"); }
  int64_t integer() const { return as<int64_t>("a whole number"); }
  uint64_t count() const { return as<uint64_t>("a count"); }
  int small_count() const { return static_cast<int>(std::min<uint64_t>(count(), INT32_MAX / 2)); }

  // The member as `read` gives it, or `fallback`.
  template <class T>
  T get(std::string_view key, T (JsonView::*read)() const,
        const std::type_identity_t<T>& fallback = {}) const {
    const std::optional<JsonView> found = find(key);
    return found ? (*found.*read)() : fallback;
  }

  // These two do nothing if the member is absent.
  template <class Visit>
  void for_items(std::string_view key, Visit visit) const {
    const std::optional<JsonView> list = find(key);
    if (!list) return;
    for (const simdjson::dom::element item : list->as<simdjson::dom::array>("a list"))
      visit(JsonView(item, key));
  }
  template <class Visit>
  void for_members(std::string_view key, Visit visit) const {
    const std::optional<JsonView> object = find(key);
    if (!object) return;
    for (const auto [name, value] : object->as<simdjson::dom::object>("an object"))
      visit(name, JsonView(value, name));
  }

 private:
  template <class T>
  T as(const char* wanted) const {
    T value{};
    if (element_.get(value) != simdjson::SUCCESS) bad_input("'{}' must be {}", key_, wanted);
    return value;
  }

  simdjson::dom::element element_;
  std::string_view key_;
};

// Owns what its views point to. It takes all that parse_damaged_json does.
class JsonDocument {
 public:
  explicit JsonDocument(std::string text);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  JsonView root() const { return {root_, "the file"}; }

 private:
  simdjson::dom::document document_;
  simdjson::dom::element root_;
};

}  // namespace moe
