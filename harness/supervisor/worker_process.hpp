#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <string>

#include "harness/core/deadline.hpp"
#include "harness/core/files.hpp"
#include "harness/core/machine.hpp"
#include "harness/protocol/wire.hpp"

namespace moe {

// What a worker prints. It comes through a pipe, and only its start and end are kept, so that no
// amount of it fills the memory.
class WorkerLog {
 public:
  WorkerLog() = default;
  explicit WorkerLog(Descriptor pipe) : pipe_(std::move(pipe)) {}

  // For polling. It is -1 once nothing more can come.
  int descriptor() const { return pipe_.get(); }

  // Takes what is in the pipe, without waiting.
  void drain();

  // What was printed since the last call.
  std::string take();

 private:
  Descriptor pipe_;
  std::string text_;
  bool cut_ = false;
};

// What `stop` returns for the one ending that is no fault of the implementation.
inline constexpr const char* kKilledForMemory = "was killed by the system for lack of memory";

// The supervisor's handle on one worker. The worker leads a process group of its own, so that a
// terminal's Ctrl-C does not reach it and whatever it starts ends with it.
class WorkerProcess {
 public:
  // The worker dies with the thread that calls this, so that thread must outlive it.
  explicit WorkerProcess(const WorkerOptions& options);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { stop(std::chrono::milliseconds(0)); }

  Channel channel() const { return {socket_.get(), memory_.get()}; }
  bool has_ended() const;

  // Closes the socket, which asks it to exit.
  void hang_up() const;

  // Gives it `grace` to exit by itself, then kills its group. Says how it ended.
  std::string stop(std::chrono::milliseconds grace);

  // It must be drained while the worker runs, or a worker that prints much would block.
  WorkerLog& log() { return log_; }

 private:
  Descriptor socket_;
  Descriptor memory_;
  WorkerLog log_;
  std::array<Descriptor, 2> kill_pipe_;
  pid_t pid_ = 0;
  uint64_t earlier_kills_ = out_of_memory_kills();
};

}  // namespace moe
