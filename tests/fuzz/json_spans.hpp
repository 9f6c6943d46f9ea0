// Finds the values in JSON text. Editing text, and not a document, keeps comments, and can make
// what no writer would: repeated keys, or numbers that fit no type.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moe::fuzz {

struct JsonSpan {
  std::string_view key;     // for an item of a list, the list's
  std::string_view parent;  // the key of the object around it; empty for an item
  std::string_view value;
  std::string_view whole;  // with its key, if it has one

  bool is_item() const { return whole.size() == value.size(); }
};

// Inner values come first. In broken text it finds what it can.
std::vector<JsonSpan> find_spans(std::string_view text);

// The text of a string with this key, without its quotes, or nothing.
std::string_view text_of(const std::vector<JsonSpan>& spans, std::string_view key);

// `part` lies in `text`.
std::string replaced(std::string_view text, std::string_view part, std::string_view by);

// For each item of the list `key`, the text with only that item in the list.
std::vector<std::string> with_each_item_alone(std::string_view text, std::string_view key);

}  // namespace moe::fuzz
