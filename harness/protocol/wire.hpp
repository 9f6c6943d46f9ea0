// How messages cross between processes: JSON on a socket, tensors in a shared memory file.
#pragma once

#include <optional>
#include <string>

#include "harness/protocol/task.hpp"
#include "harness/protocol/transfer.hpp"

namespace moe {

// Raise this when any message changes: a Python worker may come from another build.
inline constexpr int kWireVersion = 2;

// Where a worker finds its two ends.
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerMemory = 4;

struct Message {
  enum class Kind : uint8_t {
    kData,     // options, a greeting, a task or an outcome, as the turn requires
    kRun,      // every rank has prepared
    kCancel,   // some rank has not, or the task is over
    kRound,    // time the prepared task
    kRerun,    // run it a last time in the same buffers, on the inputs of the task in this message
    kLimits,   // between tasks: measure the device
    kGroup,    // a group of transfers, or what it received
    kConnect,  // meet the other ranks of the task in this message, which has no data
    kFreeMemory  // between tasks: say how much there is
  };

  Kind kind = Kind::kData;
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

inline constexpr Channel kSupervisor{kWorkerSocket, kWorkerMemory};  // in a worker

// The same bytes as in a channel, for other carriers.
std::string flatten(const Message& message);
Message unflatten(std::string_view bytes);

Message encode(const WorkerOptions& options);
Message encode(const Greeting& greeting);
Message encode(const Task& task);
Message encode(const Outcome& outcome);
Message encode(const TransferGroup& group);
Message encode(const RoundRequest& request);
Message encode(const Limits& limits);
Message encode(const FreeMemory& memory);

WorkerOptions decode_options(const Message& message);
Greeting decode_greeting(const Message& message);
Task decode_task(const Message& message);
Outcome decode_outcome(const Message& message);
TransferGroup decode_group(const Message& message);
RoundRequest decode_round_request(const Message& message);
Limits decode_limits(const Message& message);
FreeMemory decode_free_memory(const Message& message);

}  // namespace moe
