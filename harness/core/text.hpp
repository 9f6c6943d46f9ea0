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

// `*` matches any text, `/` included, and `?` one character.
bool glob_matches(std::string_view pattern, std::string_view text);

// Escapes control characters and invalid UTF-8, so that users' text cannot drive a terminal.
std::string printable(std::string_view text);

// Printable, and then fit for XML text and attributes.
std::string escape_markup(std::string_view text);

// Each byte that is not part of valid UTF-8 becomes U+FFFD.
std::string valid_utf8(std::string_view text);

std::string shell_quote(std::string_view word);

// The message for the current errno.
std::string system_error_text();

}  // namespace moe
