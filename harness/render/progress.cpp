#include "harness/render/progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "harness/core/print.hpp"
#include "harness/render/render.hpp"

namespace moe {
namespace {

constexpr double kRedrawSeconds = 0.05;

bool stdout_is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDOUT_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void Progress::show(const CaseResult& result) {
  ++done_;
  failed_ += is_failure(result.status) ? 1 : 0;
  // A declined case needs no attention, unless it is the only one.
  const bool routine = (result.status == Status::kPass && result.reason.empty()) ||
                       result.status == Status::kExpectedFail ||
                       (result.status == Status::kUnsupported && total_ > 1);
  if ((lists_all_ && !stdout_is_terminal()) || !routine) {
    erase_bar();
    if (result.status == Status::kInvalid) {
      print_line(explain(result).front());
      print_error(result.reason);
    } else {
      for (const std::string& line : explain(result)) print_line(line);
    }
    next_redraw_ = Deadline(0);
  }
  draw_bar();
}

void Progress::draw_bar() {
  if (!stdout_is_terminal() || (!next_redraw_.passed() && done_ < total_)) return;
  next_redraw_ = Deadline(kRedrawSeconds);
  const double share = end_ ? std::min(1.0, end_->share_used())
                            : static_cast<double>(done_) / static_cast<double>(total_);
  const std::string counts =
      fmt::format(" {}{}, {} failed", done_, end_ ? "" : fmt::format("/{}", total_), failed_);
  const size_t columns = terminal_columns();
  const size_t width = std::min<size_t>(40, columns - std::min(columns, counts.size() + 3));
  const std::string bar = fmt::format(
      "[{:<{}}]{}", std::string(static_cast<size_t>(static_cast<double>(width) * share), '#'),
      width, counts);
  print_raw("\r" + bar.substr(0, columns - 1) + "\033[K");
}

void Progress::erase_bar() {
  if (stdout_is_terminal()) print_raw("\r\033[K");
}

}  // namespace moe
