#include "tests/fuzz/scratch.hpp"

#include <unistd.h>

#include <filesystem>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"

namespace moe::fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() {
    // Every write ends in fsync, which costs nothing in memory.
    const bool in_memory = access("/dev/shm", W_OK) == 0;
    path = (in_memory ? "/dev/shm" : std::filesystem::temp_directory_path()) / "moe-fuzz-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) {
      throw std::runtime_error(fmt::format("cannot make {}: {}", path, system_error_text()));
    }
  }
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path;
};

}  // namespace

std::string scratch_path(std::string_view name) {
  static const ScratchFolder folder;
  return fmt::format("{}/{}", folder.path, name);
}

std::string contents_of(const std::string& path) {
  return with_context(path, [&] { return read_text_file(path, size_t{16} << 20U); });
}

Muted::Muted(FILE*& stream) : stream_(stream), original_(stream) {
  static FILE* const nowhere = std::fopen("/dev/null", "w");
  stream_ = nowhere;
}

}  // namespace moe::fuzz
