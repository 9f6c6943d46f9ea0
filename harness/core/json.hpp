#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moe {

// Keeps keys in the order written. Lookups are linear, so objects are limited in size.
using Json = nlohmann::ordered_json;
using JsonVisitor = std::function<void(const Json&)>;

inline constexpr int kMaxJsonDepth = 32;
inline constexpr size_t kMaxJsonKeys = 32768;

// Reads JSON as people save it: with comments, CRLF, a byte-order mark, or in UTF-16. Throws an
// input error for bad syntax, a repeated key, or a document past the limits above.
Json parse_json(std::string_view text);

// To save memory, each item of the list under the top-level `key` goes to `take` as soon as it is
// read. The document gets an empty list.
struct StreamedList {
  std::string_view key;
  JsonVisitor take;
};

// As parse_json, but invalid UTF-8 and lone surrogates become U+FFFD, so that one damaged message
// does not cost a whole file.
Json parse_damaged_json(std::string text, const StreamedList& streamed = {});

// Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

// A short form for messages.
std::string excerpt(const Json& value);

// Throws unless `value` is an object whose keys are all in `known`.
void check_keys(const Json& value, std::string_view what, const std::vector<std::string>& known);

// Null if the member is absent or null.
const Json* find_member(const Json& object, std::string_view key);

// These throw an input error that names the key when it is missing or has another type.
const Json& member(const Json& object, std::string_view key);
std::string text_member(const Json& object, std::string_view key);
std::vector<int64_t> integers_member(const Json& object, std::string_view key);
const Json& optional_object(const Json& object, std::string_view key);  // empty if absent
void for_items(const Json& list, std::string_view key, const JsonVisitor& visit);

// These store `value` in `to`, or throw an input error that names `key`. An `int` is a count, and
// is capped so that two can be added. A type with its own overload works in the templates too.
void read_value(const Json& value, std::string_view key, std::string& to);
void read_value(const Json& value, std::string_view key, bool& to);
void read_value(const Json& value, std::string_view key, double& to);
void read_value(const Json& value, std::string_view key, int64_t& to);
void read_value(const Json& value, std::string_view key, uint64_t& to);
void read_value(const Json& value, std::string_view key, int& to);

template <class T>
void read_value(const Json& value, std::string_view key, std::optional<T>& to) {
  read_value(value, key, to.emplace());
}

template <class T>
void read_value(const Json& value, std::string_view key, std::vector<T>& to) {
  for_items(value, key, [&](const Json& item) { read_value(item, key, to.emplace_back()); });
}

void read_required(const Json& object, std::string_view key, auto& to) {
  read_value(member(object, key), key, to);
}

// Leaves `to` as it is if the member is absent or null.
void read_optional(const Json& object, std::string_view key, auto& to) {
  if (const Json* value = find_member(object, key)) read_value(*value, key, to);
}

// Throws an input error if the document's `version` is another. One without passes.
void check_version(const Json& document, int64_t known);

}  // namespace moe

// An empty optional is a null.
template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(auto& json, const std::optional<T>& value) {
    if (value) json = *value;
  }
  static void from_json(const auto& json, std::optional<T>& value) {
    if (!json.is_null()) value = json.template get<T>();
  }
};
