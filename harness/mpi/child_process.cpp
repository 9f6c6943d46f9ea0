#include "harness/mpi/child_process.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {

bool continue_in_child(const std::function<void()>& step) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&awaited, number);
  sigset_t before;
  sigprocmask(SIG_BLOCK, &awaited, &before);
  void* shared =
      mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pid_t child = shared != MAP_FAILED ? fork() : -1;
  if (child < 0) throw MachineError("cannot start a process: " + system_error_text());
  bool& step_done = *static_cast<bool*>(shared);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    step();
    step_done = true;
    return true;
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&awaited, nullptr);
    if (number > 0 && number != SIGCHLD) kill(child, number);
  }
  const bool interrupted = WIFSIGNALED(status) && sigismember(&awaited, WTERMSIG(status)) == 1;
  if (!step_done && !interrupted) return false;
  std::_Exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

}  // namespace moe
