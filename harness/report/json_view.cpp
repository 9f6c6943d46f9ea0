#include "harness/report/json_view.hpp"

#include <nlohmann/json.hpp>

#include "harness/core/json.hpp"

namespace moe {

JsonDocument::JsonDocument(std::string text) {
  const auto parse = [&] {
    text.reserve(text.size() + simdjson::SIMDJSON_PADDING);  // or the parser would copy it
    simdjson::dom::parser parser;
    return parser.parse_into_document(document_, text).get(root_);
  };
  if (parse() == simdjson::SUCCESS) return;
  // The slower parser mends what people's editors do, and explains what it cannot.
  text = dump_json(parse_damaged_json(text));
  if (const simdjson::error_code error = parse(); error != simdjson::SUCCESS) {
    bad_input("not valid JSON: {}", simdjson::error_message(error));
  }
}

}  // namespace moe
