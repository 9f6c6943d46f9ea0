// How messages cross between processes: JSON on a socket, tensors in a shared memory file.
#pragma once

#include <optional>
#include <string>

#include "harness/exec/task.hpp"

namespace moe {

// Where a worker finds its two ends.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerMemory = 4;

struct Message {
  std::string header;
  Tensors tensors;
};

// One side speaks at a time, so the memory file holds one message's tensors.
struct Channel {
  int socket;
  int memory;

  // False, or nothing, when the other side is gone. Short memory is a machine error.
  bool send(const Message& message) const;
  std::optional<Message> receive() const;
};

// What the supervisor answers once every rank has prepared.
inline constexpr const char* kRunSignal = "run";
inline constexpr const char* kCancelSignal = "cancel";

Message encode(const WorkerOptions& options);
Message encode(const Greeting& greeting);
Message encode(const Task& task);
Message encode(const Outcome& outcome);

WorkerOptions decode_options(const Message& message);
Greeting decode_greeting(const Message& message);
Task decode_task(const Message& message);
Outcome decode_outcome(const Message& message);

}  // namespace moe
