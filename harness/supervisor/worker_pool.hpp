#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/supervisor/worker_process.hpp"

namespace moe {

inline constexpr double kIdlePollSeconds = 0.02;

std::vector<size_t> ranks_from(size_t first, size_t end);

// A worker died or stalled.
struct WorkerLost {
  Status status;
  std::string reason;

  static WorkerLost late(const std::vector<size_t>& ranks, size_t world_size, double seconds);
};

struct WorkerEvent {
  size_t rank = 0;
  std::optional<Message> message;  // none if the worker is gone
  std::string ending;              // how it ended, if it is gone
  std::string log;                 // what it printed meanwhile
};

// Where the ranks' workers run: on this machine, or across an MPI launch.
class WorkerPool {
 public:
  virtual ~WorkerPool() = default;

  virtual void start(size_t rank, WorkerOptions options) = 0;
  virtual void send(size_t rank, const Message& message) = 0;  // a failure shows as an event
  virtual std::optional<WorkerEvent> next_event(double wait_seconds) = 0;

  // Ends every worker, and returns an event for each that has printed since its last event.
  virtual std::vector<WorkerEvent> stop_all(bool gracefully) = 0;

  // Whether part of the pool is gone for good.
  virtual bool is_broken() const { return false; }

  struct Arrival {
    size_t rank;
    Message message;
  };

  // Keeps the logs. Throws WorkerLost for a dead worker, and Interrupted.
  std::optional<Arrival> next_message(size_t world_size, double wait_seconds);
  // Hands `take` one message from each of the `waiting` ranks, as they come. Throws as above.
  void collect(std::vector<size_t> waiting, size_t world_size, double seconds,
               const std::function<void(size_t, const Message&)>& take);
  void stop(bool gracefully);
  std::map<size_t, std::string> take_logs() { return std::exchange(logs_, {}); }

 private:
  std::map<size_t, std::string> logs_;
};

class LocalPool : public WorkerPool {
 public:
  void start(size_t rank, WorkerOptions options) override;
  void send(size_t rank, const Message& message) override;
  std::optional<WorkerEvent> next_event(double wait_seconds) override;
  std::vector<WorkerEvent> stop_all(bool gracefully) override;

 private:
  std::map<size_t, WorkerProcess> workers_;
};

}  // namespace moe
