#include "harness/supervisor/worker_log.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

namespace moe {
namespace {

// A sanitizer's report leads with its cause and a program's own output ends with it.
constexpr size_t kKeptAtEachEnd = 1500;

}  // namespace

void WorkerLog::drain() {
  pollfd state{pipe_.get(), POLLIN, 0};
  if (poll(&state, 1, 0) <= 0) return;
  int waiting = 0;
  if (ioctl(pipe_.get(), FIONREAD, &waiting) != 0 || waiting == 0) {
    pipe_ = Descriptor();  // every writer has closed it
    return;
  }
  const size_t kept = text_.size();
  text_.resize(kept + waiting);
  text_.resize(kept + std::max<ssize_t>(read(pipe_.get(), &text_[kept], waiting), 0));
  if (text_.size() <= 2 * kKeptAtEachEnd) return;
  text_.erase(kKeptAtEachEnd, text_.size() - 2 * kKeptAtEachEnd);
  cut_ = true;
}

std::string WorkerLog::take() {
  drain();
  if (std::exchange(cut_, false)) text_.insert(kKeptAtEachEnd, "\n...\n");
  return std::exchange(text_, {});
}

}  // namespace moe
