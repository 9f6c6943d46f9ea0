#include "harness/core/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned tail = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xFF80U >> tail) | (code >> (6 * tail)));
  for (unsigned i = tail; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  if (bytes.size() % 2 != 0) bad_input("the UTF-16 text is cut short");
  const auto unit = [&](size_t i) -> char32_t {
    const char32_t first = static_cast<unsigned char>(bytes[i]);
    const char32_t second = static_cast<unsigned char>(bytes[i + 1]);
    return big_endian ? first << 8U | second : second << 8U | first;
  };
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    char32_t code = unit(i);
    if ((code & 0xFC00U) == 0xD800 && i + 2 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(i) & 0x3FFU);
    }
    append_utf8(text, code);
  }
  return text;
}

// A first pass that builds no document, so that limits hold before anything large is allocated.
class Inspector : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) bad_input("the key {} appears twice", excerpt(name));
    if (keys_.back().size() > kMaxJsonKeys) {
      bad_input("a JSON object has more than the limit of {} keys", kMaxJsonKeys);
    }
    return true;
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();  // "[json.exception.parse_error.101] ..."
    bad_input("not valid JSON: {}", what.substr(what.find(' ') + 1, 300));
  }

 private:
  bool enter() {
    keys_.emplace_back();
    if (keys_.size() > kMaxJsonDepth) {
      bad_input("JSON is nested deeper than the limit of {} levels", kMaxJsonDepth);
    }
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::unordered_set<std::string>> keys_;
};

bool is_utf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
}

void replace_lone_surrogates(std::string& text) {
  const auto is_escape = [&](size_t at, std::string_view second_digits) {
    return at + 6 <= text.size() && text.compare(at, 2, "\\u") == 0 &&
           (text[at + 2] | 0x20) == 'd' &&
           second_digits.find(text[at + 3]) != std::string_view::npos;
  };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    if (is_escape(at, "89abAB") && is_escape(at + 6, "cdefCDEF")) {
      at += 6;
    } else if (is_escape(at, "89abABcdefCDEF")) {
      text.replace(at + 2, 4, "fffd");
    }
  }
}

}  // namespace

Json parse_damaged_json(std::string_view text) {
  std::string mended =
      valid_utf8(is_utf16(text) ? from_utf16(text.substr(2), text[0] == '\xFE') : text);
  replace_lone_surrogates(mended);
  return parse_json(mended);
}

Json parse_json(std::string_view text) {
  std::string converted;
  if (is_utf16(text)) {
    converted = from_utf16(text.substr(2), text[0] == '\xFE');
    text = converted;
  }
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) bad_input("the JSON is empty");
  Inspector inspector;
  Json::sax_parse(text, &inspector, Json::input_format_t::json, true, true);
  return Json::parse(text, nullptr, true, true);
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

const Json& member(const Json& object, const std::string& key) {
  if (!object.is_object()) bad_input("expected a JSON object, not {}", excerpt(object));
  if (!object.contains(key)) bad_input("'{}' is missing", key);
  return object.at(key);
}

std::string text_member(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  if (!value.is_string()) bad_input("'{}' must be text, not {}", key, excerpt(value));
  return value.get<std::string>();
}

std::vector<int64_t> integers_member(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  const auto is_count = [](const Json& item) {
    return item.is_number_integer() && item.get<int64_t>() >= 0;
  };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_count)) {
    bad_input("'{}' must be a list of whole numbers from 0, not {}", key, excerpt(value));
  }
  return value.get<std::vector<int64_t>>();
}

}  // namespace moe
