#pragma once

#include <string>

#include "harness/core/files.hpp"

namespace moe {

// What a worker prints. It comes through a pipe, and only its two ends are kept, so that no amount
// of it fills the memory.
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

}  // namespace moe
