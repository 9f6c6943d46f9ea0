#include "harness/mpi/mpi_pool.hpp"

#include <cstring>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"

namespace moe {
namespace {

constexpr double kAnswerSeconds = 15;

// MPI and sockets cannot be waited on together, so both are polled: often at first, then less.
double pause_after(double idle_seconds) { return std::clamp(idle_seconds / 8, 2e-5, 2e-3); }

enum class Subject : uint8_t {
  kStart,
  kMessage,
  kEnded,
  kMachineError,
  kStop,
  kStopGently,
  kStopped,
  kQuit
};

struct Note {
  Subject subject;
  WorkerEvent event;
};

struct NoteHead {
  uint64_t subject;
  uint64_t rank;
  uint64_t ending_bytes;
  uint64_t log_bytes;
};

void post_note(Launch& launch, int to, Subject subject, const WorkerEvent& event = {}) {
  const NoteHead head{static_cast<uint64_t>(subject), event.rank, event.ending.size(),
                      event.log.size()};
  std::string bytes(reinterpret_cast<const char*>(&head), sizeof(head));
  bytes.append(event.ending).append(event.log);
  if (event.message) bytes += flatten(*event.message);
  launch.post(to, std::move(bytes));
}

Note read_note(std::string_view bytes) {
  NoteHead head{};
  std::memcpy(&head, bytes.data(), sizeof(head));
  bytes.remove_prefix(sizeof(head));
  Note note{static_cast<Subject>(head.subject), {}};
  note.event.rank = head.rank;
  note.event.ending = bytes.substr(0, head.ending_bytes);
  note.event.log = bytes.substr(head.ending_bytes, head.log_bytes);
  bytes.remove_prefix(head.ending_bytes + head.log_bytes);
  if (!bytes.empty()) note.event.message = unflatten(bytes);
  return note;
}

bool flush(Launch& launch) {
  for (const Deadline deadline(kAnswerSeconds); launch.is_posting(); launch.poll()) {
    if (deadline.passed() || interrupt_signal() != 0) return false;
  }
  return true;
}

void obey(Launch& launch, LocalPool& pool, const Note& note) {
  const WorkerEvent& event = note.event;
  if (note.subject == Subject::kStart) {
    pool.start(event.rank, decode_options(event.message.value()));
  } else if (note.subject == Subject::kMessage) {
    pool.send(event.rank, event.message.value());
  } else {
    for (const WorkerEvent& last : pool.stop_all(note.subject == Subject::kStopGently)) {
      post_note(launch, 0, Subject::kEnded, last);
    }
    post_note(launch, 0, Subject::kStopped);
  }
}

}  // namespace

MpiPool::~MpiPool() {
  if (is_broken() || interrupt_signal() != 0) return;  // the launcher ends the rest
  for (int process = 1; process < launch_.processes(); ++process) {
    post_note(launch_, process, Subject::kQuit);
  }
  if (flush(launch_)) launch_.finalize();
}

void MpiPool::start(size_t rank, WorkerOptions options) {
  process_of_[rank] = options.process;
  if (options.process == 0) return own_workers_.start(rank, options);
  post_note(launch_, options.process, Subject::kStart, {rank, encode(options), {}, {}});
}

void MpiPool::send(size_t rank, const Message& message) {
  const int process = process_of_.at(rank);
  if (process == 0) return own_workers_.send(rank, message);
  post_note(launch_, process, Subject::kMessage, {rank, message, {}, {}});
}

std::optional<WorkerEvent> MpiPool::next_event(double wait_seconds) {
  for (const auto start = Clock::now(); seconds_since(start) < wait_seconds;) {
    if (const auto letter = launch_.poll()) {
      Note note = read_note(letter->bytes);
      if (note.subject != Subject::kMachineError) return std::move(note.event);
      throw MachineError(
          fmt::format("on {}: {}", launch_.hosts()[letter->from], note.event.ending));
    }
    if (auto event = own_workers_.next_event(pause_after(seconds_since(start)))) return event;
  }
  return std::nullopt;
}

std::vector<WorkerEvent> MpiPool::stop_all(bool gently) {
  if (is_broken() || interrupt_signal() != 0) return own_workers_.stop_all(false);
  for (int process = 1; process < launch_.processes(); ++process) {
    post_note(launch_, process, gently ? Subject::kStopGently : Subject::kStop);
    silent_.insert(process);
  }
  std::vector<WorkerEvent> last_words = own_workers_.stop_all(gently);
  // Whatever a relay sent before its answer belongs to the case that has ended.
  for (const Deadline deadline(kAnswerSeconds);
       is_broken() && !deadline.passed() && interrupt_signal() == 0;) {
    const auto letter = launch_.poll();
    if (!letter) {
      own_workers_.next_event(pause_after(0));
      continue;
    }
    Note note = read_note(letter->bytes);
    if (note.subject == Subject::kStopped) silent_.erase(letter->from);
    if (!note.event.log.empty()) last_words.push_back(std::move(note.event));
  }
  return last_words;
}

int serve_as_relay(Launch& launch) {
  LocalPool pool;
  for (auto last_active = Clock::now(); interrupt_signal() == 0;) {
    if (const auto letter = launch.poll()) {
      const Note note = read_note(letter->bytes);
      if (note.subject == Subject::kQuit) {
        if (flush(launch)) launch.finalize();
        return kExitOk;
      }
      try {
        obey(launch, pool, note);
      } catch (const MachineError& error) {
        post_note(launch, 0, Subject::kMachineError, {note.event.rank, {}, error.what(), {}});
      }
      last_active = Clock::now();
    } else if (const auto event = pool.next_event(pause_after(seconds_since(last_active)))) {
      post_note(launch, 0, event->message ? Subject::kMessage : Subject::kEnded, *event);
      last_active = Clock::now();
    }
  }
  return kExitFailed;
}

}  // namespace moe
