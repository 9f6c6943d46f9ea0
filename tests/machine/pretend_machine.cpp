// For LD_PRELOAD. The host is called $MOE_TEST_HOST, and a file under $MOE_TEST_ROOT hides the one
// of the same path under the real root. Reading $MOE_TEST_STUCK_FILE never ends, as on a lost file
// server.
#include <dlfcn.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

int uname(utsname* system) noexcept {
  const int status = real<int(utsname*)>("uname")(system);
  if (const char* host = std::getenv("MOE_TEST_HOST")) {
    (void)std::snprintf(system->nodename, sizeof(system->nodename), "%s", host);
  }
  return status;
}

ssize_t pread(int descriptor, void* to, size_t bytes, off_t offset) {
  const char* stuck = std::getenv("MOE_TEST_STUCK_FILE");
  const std::string opened = "/proc/self/fd/" + std::to_string(descriptor);
  if (std::error_code absent;
      stuck != nullptr && std::filesystem::equivalent(stuck, opened, absent)) {
    (void)std::fputs("stuck\n", stderr);
    for (;;) pause();
  }
  static const auto next = real<ssize_t(int, void*, size_t, off_t)>("pread");
  return next(descriptor, to, bytes, offset);
}

// What std::ifstream calls.
FILE* fopen64(const char* path, const char* mode) {
  const char* root = std::getenv("MOE_TEST_ROOT");
  const std::string hiding = root != nullptr ? std::string(root) + path : "";
  const bool hidden = access(hiding.c_str(), R_OK) == 0;
  return real<FILE*(const char*, const char*)>("fopen64")(hidden ? hiding.c_str() : path, mode);
}
}
