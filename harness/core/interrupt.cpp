#include "harness/core/interrupt.hpp"

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>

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

void exit_interrupted() { std::_Exit(interrupted_exit_code()); }

void run_or_abandon(const std::function<void()>& work, const std::function<void()>& abandon) {
  std::future<void> done = std::async(std::launch::async, work);
  const auto ends_within = [&](int milliseconds) {
    return done.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
  };
  while (!ends_within(50) && interrupt_signal() == 0) {
  }
  if (!ends_within(500)) abandon();
  done.get();
}

}  // namespace moe
