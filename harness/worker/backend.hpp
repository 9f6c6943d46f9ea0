// What a worker runs tasks on: a plug-in, or a Python adapter.
#pragma once

#include <memory>

#include "harness/protocol/task.hpp"
#include "harness/worker/device.hpp"

namespace moe {

class StagedTask {
 public:
  virtual ~StagedTask() = default;

  // Declines the task, or gets it ready. Untimed.
  virtual Outcome prepare() = 0;

  virtual Outcome run() = 0;

  // In place of `run`, any number of these.
  virtual Outcome time(const RoundRequest& request) = 0;
  // After either, this may end the task. `fresh` has other values in the same shapes.
  virtual Outcome rerun(Task fresh) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual ImplementationInfo describe() const = 0;
  virtual const Device& device() const = 0;
  virtual std::unique_ptr<StagedTask> stage(Task task) = 0;

  // Makes the NCCL communicator or the process group that such a task needs, and tries it. None of
  // the implementation's code runs, so a failure is the machine's.
  virtual Outcome connect(const Task& task) = 0;
};

}  // namespace moe
