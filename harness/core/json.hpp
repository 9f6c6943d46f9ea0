#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace moe {

// Keeps keys in the order written. Lookups are linear, so objects are limited in size.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 32;
inline constexpr size_t kMaxJsonKeys = 32768;

// Reads JSON as people save it: with comments, CRLF, a byte-order mark, or in UTF-16. Throws an
// input error for bad syntax, a repeated key, or a document past the limits above.
Json parse_json(std::string_view text);

// The same, but invalid UTF-8 and lone surrogates become U+FFFD, so that one damaged message does
// not cost a whole file.
Json parse_damaged_json(std::string_view text);

// Invalid UTF-8 becomes U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

// A short form for messages.
std::string excerpt(const Json& value);

// Throws unless `value` is an object whose keys are all in `known`.
void check_keys(const Json& value, std::string_view what, const std::vector<std::string>& known);

// These throw an input error that names the key when it is missing or has another type.
const Json& member(const Json& object, const std::string& key);
std::string text_member(const Json& object, const std::string& key);
std::vector<int64_t> integers_member(const Json& object, const std::string& key);

// Throws an input error if the document's `version` is another. One without passes.
void check_version(const Json& document, int64_t known);

}  // namespace moe
