#include "harness/supervisor/worker_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "harness/core/errors.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// A sanitizer names the cause at the start of its report, and a program at the end of its output.
constexpr size_t kKeptAtEachEnd = 1500;

[[noreturn]] void cannot_start() {
  throw MachineError("cannot start a worker process: " + system_error_text());
}

// Moves a new descriptor above those that the worker is given, so that no dup2 overwrites one.
Descriptor own(int descriptor) {
  if (descriptor < 0) cannot_start();
  const Descriptor original(descriptor);
  Descriptor moved(fcntl(descriptor, F_DUPFD_CLOEXEC, kWorkerMemory + 1));
  if (moved.get() < 0) cannot_start();
  return moved;
}

// A script that starts us through its own dynamic loader sets the variable to itself, since
// /proc/self/exe is then the loader.
const char* own_program() {
  const char* launcher = std::getenv("MOE_CONFORM_LAUNCHER");
  return launcher != nullptr ? launcher : "/proc/self/exe";
}

// The program, and then its arguments from the name on.
std::pair<std::string, std::vector<std::string>> worker_command(const WorkerOptions& options) {
  if (!options.is_adapter()) return {own_program(), {"moe-conform", kWorkerArgument}};
  // The Python package's command sets this variable to its own interpreter.
  const char* usual = std::getenv("MOE_CONFORM_PYTHON");
  std::string python = options.python;
  if (python.empty()) python = usual != nullptr ? usual : "python3";
  // Not with -m, which would let files in the current folder hide other modules.
  const char* start =
      "import sys; sys.path = [folder for folder in sys.path if folder]; "
      "from moe_conform._worker import main; sys.exit(main())";
  return {python, {python, "-u", "-c", start, std::to_string(kWireVersion)}};
}

pid_t spawn(const WorkerOptions& options, int socket, int memory, int log) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, log, STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&files, socket, kWorkerSocket);
  posix_spawn_file_actions_adddup2(&files, memory, kWorkerMemory);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  auto [program, words] = worker_command(options);
  std::vector<char*> arguments(words.size() + 1, nullptr);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  // Google Benchmark reads these as a worker starts, and they would change what a round is.
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("BENCHMARK_")) environment.push_back(*entry);
  }
  // As torchrun does: ranks and cases already share the cores, and times must be comparable.
  std::string one_thread = "OMP_NUM_THREADS=1";
  if (options.is_adapter() && std::getenv("OMP_NUM_THREADS") == nullptr) {
    environment.push_back(one_thread.data());
  }
  environment.push_back(nullptr);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, program.c_str(), &files, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  if (error != 0)
    throw MachineError(fmt::format("cannot start {}: {}", program, system_error_text()));
  return pid;
}

std::array<Descriptor, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot_start();
  return {own(ends[0]), own(ends[1])};
}

// Makes the worker's process group die with the supervisor, which alone holds this pipe. When the
// supervisor dies, the kernel closes one end, and sends the other end's owner its signal: SIGKILL.
void kill_on_close(const std::array<Descriptor, 2>& pipe, pid_t group) {
  for (const Descriptor& end : pipe) {
    fcntl(end.get(), F_SETOWN, -group);
    fcntl(end.get(), F_SETSIG, SIGKILL);
    fcntl(end.get(), F_SETFL, O_ASYNC);
  }
}

}  // namespace

void WorkerLog::drain() {
  pollfd state{pipe_.get(), POLLIN, 0};
  if (poll(&state, 1, 0) <= 0) return;
  int waiting = 0;
  if (ioctl(pipe_.get(), FIONREAD, &waiting) != 0 || waiting == 0) {
    pipe_ = Descriptor();  // every writer has closed it
    return;
  }
  const size_t kept = text_.size();
  text_.resize(kept + waiting);
  text_.resize(kept + std::max<ssize_t>(read(pipe_.get(), &text_[kept], waiting), 0));
  if (text_.size() <= 2 * kKeptAtEachEnd) return;
  text_.erase(kKeptAtEachEnd, text_.size() - 2 * kKeptAtEachEnd);
  cut_ = true;
}

std::string WorkerLog::take() {
  drain();
  if (std::exchange(cut_, false)) text_.insert(kKeptAtEachEnd, "\n...\n");
  return std::exchange(text_, {});
}

WorkerProcess::WorkerProcess(const WorkerOptions& options)
    : memory_(own(memfd_create("moe-conform-tensors", MFD_CLOEXEC))), kill_pipe_(make_pipe()) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) cannot_start();
  socket_ = own(ends[0]);
  const Descriptor far_end = own(ends[1]);
  auto [log_reader, log_writer] = make_pipe();
  log_ = WorkerLog(std::move(log_reader));
  channel().send(encode(options));
  pid_ = spawn(options, far_end.get(), memory_.get(), log_writer.get());
  kill_on_close(kill_pipe_, pid_);
}

bool WorkerProcess::has_ended() const {
  // WNOWAIT keeps the pid ours, so that its group can still be killed safely.
  siginfo_t child{};
  return pid_ == 0 ||
         waitid(P_PID, static_cast<id_t>(pid_), &child, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         child.si_pid != 0;
}

void WorkerProcess::hang_up() const { shutdown(socket_.get(), SHUT_RDWR); }

std::string WorkerProcess::stop(std::chrono::milliseconds grace) {
  if (pid_ == 0) return "was stopped";
  hang_up();
  for (const auto deadline = Clock::now() + grace;
       !has_ended() && Clock::now() < deadline && interrupt_signal() == 0;) {
    log_.drain();
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
  const bool by_itself = has_ended();
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);  // in case it left its group
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  if (!by_itself) return "stopped answering";
  if (WIFEXITED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGKILL && out_of_memory_kills() > earlier_kills_)
    return kKilledForMemory;
  return fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace moe
