#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "harness/result/result.hpp"

namespace moe {

// Writes one line as plain text, whatever it holds. A closed pipe is not an error.
void print_line(std::string_view line, FILE* to = stdout);
void print_error(std::string_view message);

// Throws an input error if anything that was printed to standard output has been lost.
void check_printed();

// The lines that explain a result: its status and name, what went wrong, and how to rerun it.
std::vector<std::string> explain(const CaseResult& result);

// The middle part of those, not indented.
std::vector<std::string> explain_causes(const CaseResult& result);

// What changed between runs, the verdicts of --against, warnings, and the counts by suite.
void print_summary(const Report& report);

// A progress bar and the cases that need attention on a terminal; a line a case elsewhere.
class Console {
 public:
  // Unless it `lists_all`, it shows only what needs attention there too.
  Console(size_t total, bool lists_all);
  // For a run that ends after some time. It shows only what needs attention.
  explicit Console(std::chrono::duration<double> length);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { erase_bar(); }

  void show(const CaseResult& result);

 private:
  void draw_bar();
  void erase_bar() const;

  bool terminal_;
  bool lists_all_;
  size_t total_;
  std::chrono::duration<double> length_{0};
  std::chrono::steady_clock::time_point started_at_ = std::chrono::steady_clock::now();
  size_t done_ = 0;
  size_t failed_ = 0;
  std::chrono::steady_clock::time_point drawn_at_;
};

}  // namespace moe
