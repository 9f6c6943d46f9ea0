#include "harness/core/interrupt.hpp"

#include <atomic>
#include <csignal>

namespace moe {
namespace {

std::atomic<int> received{0};

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int number) { received = number; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction inherited{};
  sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // respects nohup
  (void)std::signal(SIGPIPE, SIG_IGN);  // `| head` must not cost the report
}

int interrupt_signal() { return received; }

}  // namespace moe
