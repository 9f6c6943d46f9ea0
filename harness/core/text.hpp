#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moe {

std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Throws an input error that suggests the nearest known name, or lists them all.
[[noreturn]] void unknown_name(std::string_view kind, std::string_view name,
                               const std::vector<std::string>& known);

// `*` matches any text, `/` included, and `?` one character. `[` and `\` are not special.
bool glob_matches(const std::string& pattern, const std::string& text);

// Escapes control characters and invalid UTF-8, so that users' text cannot drive a terminal.
std::string printable(std::string_view text);

// Printable, and then fit for XML text and attributes.
std::string escape_markup(std::string_view text);

// Each byte that is not part of valid UTF-8 becomes U+FFFD.
std::string valid_utf8(std::string_view text);

std::string shell_quote(std::string_view word);

inline std::string plural(const std::string& noun, size_t count) {
  return count == 1 ? noun : noun + "s";
}

// Such as "1 case" or "3 cases".
inline std::string count_of(size_t count, const std::string& noun) {
  return std::to_string(count) + " " + plural(noun, count);
}

// The message for the current errno.
std::string system_error_text();

}  // namespace moe
