#include "harness/core/text.hpp"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/nowide/utf/utf.hpp>
#include <cctype>
#include <cerrno>
#include <numeric>
#include <system_error>

#include "harness/core/errors.hpp"

namespace moe {
namespace {

constexpr size_t kLongestQuotedName = 80;

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char from : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = std::tolower(from) == std::tolower(static_cast<unsigned char>(b[j]));
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j + 1] + 1});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

// Keeps the valid UTF-8 characters that are `allowed`. Each other byte becomes `replacement(byte)`.
std::string replace_bytes(std::string_view text, auto allowed, auto replacement) {
  namespace utf = boost::nowide::utf;
  std::string result;
  const char* copied = text.begin();
  for (const char* next = copied; next != text.end();) {
    const char* start = next;
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    if (utf::is_valid_codepoint(code) && allowed(code)) continue;
    result.append(copied, start).append(replacement(*start));
    copied = next = start + 1;
  }
  result.append(copied, text.end());
  return result;
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  boost::split(parts, text, [&](char c) { return c == separator; });
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

void unknown_name(std::string_view kind, std::string_view name,
                  const std::vector<std::string>& known) {
  name = name.substr(0, kLongestQuotedName);
  const auto nearest = std::ranges::min_element(
      known, {}, [&](const std::string& candidate) { return edit_distance(name, candidate); });
  if (nearest != known.end() &&
      edit_distance(name, *nearest) <= (std::max(name.size(), nearest->size()) + 1) / 2) {
    bad_input("unknown {} '{}'; did you mean '{}'?", kind, name, *nearest);
  }
  bad_input("unknown {} '{}'; the choices are: {}", kind, name, join(known, ", "));
}

bool glob_matches(const std::string& pattern, const std::string& text) {
  const std::string literal_brackets = boost::replace_all_copy(pattern, "[", "[[]");
  return fnmatch(literal_brackets.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

std::string printable(std::string_view text) {
  const auto allowed = [](char32_t code) {
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    return !is_control && code != 0xFFFE && code != 0xFFFF;  // XML forbids these two
  };
  return replace_bytes(text, allowed,
                       [](unsigned char byte) { return fmt::format("\\x{:02x}", byte); });
}

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

std::string valid_utf8(std::string_view text) {
  return replace_bytes(text, [](char32_t) { return true; }, [](char) { return "\uFFFD"; });
}

std::string shell_quote(std::string_view word) {
  const bool plain = std::ranges::all_of(word, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-./+").find(c) != std::string_view::npos;
  });
  if (plain && !word.empty()) return std::string(word);
  return "'" + boost::replace_all_copy(std::string(word), "'", "'\\''") + "'";
}

std::string system_error_text() { return std::generic_category().message(errno); }

}  // namespace moe
