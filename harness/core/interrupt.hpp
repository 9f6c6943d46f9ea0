#pragma once

#include <exception>
#include <functional>

namespace moe {

// Unwinds the case in progress. It is left out of the report.
struct Interrupted : std::exception {};

// From now on SIGINT, SIGTERM and SIGHUP only ask the run to stop, so that it can save its report.
void catch_interrupts();

// The signal that asked, or 0.
int interrupt_signal();

// As a shell reports a process that the signal ended.
inline int interrupted_exit_code() { return 128 + interrupt_signal(); }

inline void throw_if_interrupted() {
  if (interrupt_signal() != 0) throw Interrupted();
}

// Ends the process at once, whatever its other threads are doing.
[[noreturn]] void exit_interrupted();

// Does `work` on another thread, and waits for it. If it goes on for half a second after an
// interrupt, calls `abandon`, which must end the process: the work still uses the caller's data.
void run_or_abandon(const std::function<void()>& work,
                    const std::function<void()>& abandon = exit_interrupted);

}  // namespace moe
