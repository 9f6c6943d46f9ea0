#pragma once

#include <exception>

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

}  // namespace moe
