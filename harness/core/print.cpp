#include "harness/core/print.hpp"

#include <atomic>
#include <cerrno>
#include <system_error>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {

// A failed write is reported only at the end, so that the run still saves its report.
static std::atomic<int> stdout_errno{0};

void print_raw(std::string_view text, FILE* to) {
  if (std::fwrite(text.data(), 1, text.size(), to) == text.size() && std::fflush(to) == 0) return;
  if (to == stdout && errno != EPIPE) stdout_errno = errno;
}

void print_line(std::string_view line, FILE* to) { print_raw(printable(line) + "\n", to); }

void print_error(std::string_view message) {
  print_line(fmt::format("moe-conform: {}", message), stderr);
}

void check_printed() {
  if (stdout_errno == 0) return;
  bad_input("standard output: cannot write: {}", std::generic_category().message(stdout_errno));
}

}  // namespace moe
