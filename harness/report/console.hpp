#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "harness/report/result.hpp"

namespace moe {

// Writes one line as plain text, whatever it holds. A closed pipe is not an error.
void print_line(std::string_view line, FILE* to = stdout);
void print_error(std::string_view message);

// The lines that explain a result: its status and name, what went wrong, and how to rerun it.
std::vector<std::string> explain(const CaseResult& result);

// A progress bar and the cases that need attention on a terminal; a line a case elsewhere.
class Console {
 public:
  explicit Console(size_t total);

  void show(const CaseResult& result);
  void summarize(const Report& report);

 private:
  void draw_bar();
  void erase_bar() const;

  bool terminal_;
  size_t total_;
  size_t done_ = 0;
  size_t failed_ = 0;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace moe
