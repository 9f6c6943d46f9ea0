#include "harness/core/json.hpp"

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <charconv>
#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// Unlike the library's own builder, this one keeps to the limits, refuses a repeated key, and can
// hand over a list's items instead of storing them.
class DocumentBuilder final : public Json::json_sax_t {
 public:
  explicit DocumentBuilder(const StreamedList& streamed) : streamed_(streamed) {}

  Json take_document() { return std::move(levels_[0].values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t&) override { return false; }  // text has none
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_array() override { return add(std::move(levels_[depth_--].values)); }

  bool key(string_t& name) override {
    std::vector<std::string>& keys = levels_[depth_].keys;
    if (keys.size() == kMaxJsonKeys) {
      bad_input("a JSON object has more than the limit of {} keys", kMaxJsonKeys);
    }
    keys.push_back(name);
    return true;
  }

  bool end_object() override {
    auto& [keys, values] = levels_[depth_--];
    Json::object_t object;
    object.reserve(keys.size());  // to grow, it would copy its members
    for (size_t i = 0; i < keys.size(); ++i) {
      const bool is_new = object.emplace(keys[i], std::move(values[i])).second;
      if (!is_new) bad_input("the key {} appears twice", excerpt(keys[i]));
    }
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception.parse_error.101] ..."
    bad_input("not valid JSON: {}", what.substr(what.find(' ') + 1, 300));
  }

 private:
  // An object or a list that has not ended yet. A list has no keys.
  struct Level {
    std::vector<std::string> keys;
    std::vector<Json> values;
  };

  bool enter() {
    if (depth_ == kMaxJsonDepth) {
      bad_input("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
    }
    ++depth_;
    levels_[depth_].keys.clear();
    levels_[depth_].values.clear();
    return true;
  }

  bool add(Json value) {
    const bool in_top_level_list =
        depth_ == 2 && !levels_[1].keys.empty() && levels_[2].keys.empty();
    if (streamed_.take && in_top_level_list && levels_[1].keys.back() == streamed_.key) {
      streamed_.take(value);
    } else {
      levels_[depth_].values.push_back(std::move(value));
    }
    return true;
  }

  const StreamedList& streamed_;
  std::array<Level, kMaxJsonDepth + 1> levels_;  // the first receives the document
  int depth_ = 0;
};

// Text with the byte-order mark of UTF-16 is converted. All other text is taken for UTF-8.
std::string to_utf8(std::string text) {
  const bool big_endian = text.starts_with("\xFE\xFF");
  if (!big_endian && !text.starts_with("\xFF\xFE")) return text;
  if (text.size() % 2 != 0) bad_input("the UTF-16 text is cut short");
  const auto load = big_endian ? boost::endian::load_big_u16 : boost::endian::load_little_u16;
  const auto* bytes = reinterpret_cast<const unsigned char*>(text.data());
  std::u16string units;
  for (size_t i = 2; i < text.size(); i += 2) units += static_cast<char16_t>(load(bytes + i));
  return boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
}

// Python writes an escape such as \ud800 for half a surrogate pair, and the parser refuses it.
void replace_lone_surrogates(std::string& text) {
  using Utf16 = boost::nowide::utf::utf_traits<char16_t>;
  const auto escaped_unit = [&](size_t at) {
    uint16_t unit = 0;
    if (at + 6 <= text.size() && text.compare(at, 2, "\\u") == 0) {
      std::from_chars(&text[at + 2], &text[at + 6], unit, 16);
    }
    return unit;
  };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const uint16_t unit = escaped_unit(at);
    if (Utf16::is_first_surrogate(unit) && Utf16::is_second_surrogate(escaped_unit(at + 6))) {
      at += 6;
    } else if (!boost::nowide::utf::is_valid_codepoint(unit)) {
      text.replace(at + 2, 4, "fffd");
    }
  }
}

Json parse_utf8(std::string_view text, const StreamedList& streamed) {
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) bad_input("the JSON is empty");
  DocumentBuilder builder(streamed);
  Json::sax_parse(text, &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return builder.take_document();
}

void expect_type(bool is_right, const Json& value, std::string_view key, const char* wanted) {
  if (!is_right) bad_input("'{}' must be {}, not {}", key, wanted, excerpt(value));
}

}  // namespace

Json parse_json(std::string_view text) { return parse_utf8(to_utf8(std::string(text)), {}); }

Json parse_damaged_json(std::string text, const StreamedList& streamed) {
  text = valid_utf8(to_utf8(std::move(text)));
  replace_lone_surrogates(text);
  return parse_utf8(text, streamed);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string excerpt(const Json& value) {
  constexpr size_t kLongest = 60;
  const std::string text = dump_json(value);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

void check_version(const Json& document, int64_t known) {
  if (!document.contains("version")) return;
  const Json& version = document.at("version");
  if (version == known || version == std::to_string(known)) return;
  bad_input("its version is {}; this release reads version {}", excerpt(version), known);
}

void check_keys(const Json& value, std::string_view what, const std::vector<std::string>& known) {
  if (!value.is_object()) bad_input("{} must be a JSON object, not {}", what, excerpt(value));
  for (const auto& item : value.items()) {
    if (std::ranges::count(known, item.key()) == 0) unknown_name("key", item.key(), known);
  }
}

const Json* find_member(const Json& object, std::string_view key) {
  if (!object.is_object()) bad_input("expected a JSON object, not {}", excerpt(object));
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& member(const Json& object, std::string_view key) {
  if (const Json* value = find_member(object, key)) return *value;
  if (!object.contains(key)) bad_input("'{}' is missing", key);
  return object.at(key);  // a null, which the caller's check of the type names
}

const Json& optional_object(const Json& object, std::string_view key) {
  static const Json empty = Json::object();
  const Json* inner = find_member(object, key);
  if (inner == nullptr) return empty;
  expect_type(inner->is_object(), *inner, key, "an object");
  return *inner;
}

void for_items(const Json& list, std::string_view key, const JsonVisitor& visit) {
  expect_type(list.is_array(), list, key, "a list");
  for (const Json& item : list) visit(item);
}

void read_value(const Json& value, std::string_view key, std::string& to) {
  expect_type(value.is_string(), value, key, "text");
  value.get_to(to);
}

void read_value(const Json& value, std::string_view key, bool& to) {
  expect_type(value.is_boolean(), value, key, "true or false");
  value.get_to(to);
}

void read_value(const Json& value, std::string_view key, double& to) {
  expect_type(value.is_number(), value, key, "a number");
  value.get_to(to);
}

void read_value(const Json& value, std::string_view key, int64_t& to) {
  const bool too_large = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
  expect_type(value.is_number_integer() && !too_large, value, key, "a whole number");
  value.get_to(to);
}

void read_value(const Json& value, std::string_view key, uint64_t& to) {
  expect_type(value.is_number_unsigned(), value, key, "a count");
  value.get_to(to);
}

void read_value(const Json& value, std::string_view key, int& to) {
  expect_type(value.is_number_unsigned(), value, key, "a count");
  to = static_cast<int>(std::min<uint64_t>(value.get<uint64_t>(), INT32_MAX / 2));
}

std::string text_member(const Json& object, std::string_view key) {
  std::string text;
  read_required(object, key, text);
  return text;
}

std::vector<int64_t> integers_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  const auto is_count = [](const Json& item) {
    return item.is_number_integer() && item.get<int64_t>() >= 0;
  };
  expect_type(value.is_array() && std::all_of(value.begin(), value.end(), is_count), value, key,
              "a list of whole numbers from 0");
  return value.get<std::vector<int64_t>>();
}

}  // namespace moe
