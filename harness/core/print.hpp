#pragma once

#include <cstdio>
#include <string_view>

namespace moe {

// Writes the text unchanged, terminal codes included. A closed pipe is not an error.
void print_raw(std::string_view text, FILE* to = stdout);

// These write one line, with any control characters escaped.
void print_line(std::string_view line, FILE* to = stdout);
void print_error(std::string_view message);

// Throws an input error if any write to standard output has failed.
void check_printed();

}  // namespace moe
