#include "harness/core/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <memory>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

namespace fs = std::filesystem;

// Repeats a read or write, given the bytes done so far, until all are done.
template <class Step>
bool transfer_all(size_t bytes, Step step) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved = step(done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved == 0) errno = ENODATA;
    if (moved <= 0) return false;
    done += static_cast<size_t>(moved);
  }
  return true;
}

[[noreturn]] void cannot_write(const std::string& path) {
  bad_input("{}: cannot write: {}", path, system_error_text());
}

}  // namespace

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool read_at(int descriptor, uint64_t offset, std::span<std::byte> to) {
  return transfer_all(to.size(), [&](size_t done) {
    return pread(descriptor, to.data() + done, to.size() - done, static_cast<off_t>(offset + done));
  });
}

bool write_at(int descriptor, uint64_t offset, std::span<const std::byte> from) {
  return transfer_all(from.size(), [&](size_t done) {
    return pwrite(descriptor, from.data() + done, from.size() - done,
                  static_cast<off_t>(offset + done));
  });
}

bool write_all(int descriptor, std::span<const std::byte> from) {
  return transfer_all(from.size(), [&](size_t done) {
    return write(descriptor, from.data() + done, from.size() - done);
  });
}

uint64_t size_of_file(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? static_cast<uint64_t>(status.st_size) : 0;
}

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

std::string read_text_file(const std::string& path, size_t limit) {
  // zlib passes through what is not gzip.
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) bad_input("cannot read: {}", system_error_text());
  std::error_code not_a_regular_file;
  const uint64_t size = fs::file_size(path, not_a_regular_file);
  const uint64_t stored = not_a_regular_file ? 0 : size;
  std::string text;
  text.reserve(std::min<size_t>(stored, limit));
  std::array<char, 65536> buffer;
  while (stored <= limit && text.size() <= limit) {
    const int got = gzread(file.get(), buffer.data(), buffer.size());
    int error = Z_OK;
    gzerror(file.get(), &error);
    if (error == Z_ERRNO) bad_input("cannot read: {}", system_error_text());
    if (error != Z_OK)
      bad_input("its gzip data is {}", error == Z_BUF_ERROR ? "cut short" : "damaged");
    if (got == 0) return text;
    text.append(buffer.data(), static_cast<size_t>(got));
  }
  bad_input("the file's text is larger than the limit of {} MiB", limit >> 20U);
}

void make_writable_directory(const std::string& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) bad_input("{}: cannot make the folder: {}", directory, error.message());
  with_context(directory, [&] { AtomicFile::check_writable(fs::path(directory) / "case"); });
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  std::error_code error;
  if (path.empty()) bad_input("cannot write to an empty path");
  if (fs::is_directory(path, error)) bad_input("{}: cannot write: it is a folder", path);
  if (is_stream(path)) {
    file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file_.get() < 0) cannot_write(path_);
    return;
  }
  struct stat existing{};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (exists ? access(path.c_str(), W_OK) != 0 : errno != ENOENT) cannot_write(path_);
  // Replace what a link points to, not the link.
  const fs::path target = exists ? fs::canonical(path, error) : fs::path(path);
  static std::atomic<unsigned> serial;
  const fs::path temporary =
      target.parent_path() / fmt::format(".moe-conform-{}-{}.tmp", getpid(), serial++);
  file_ = Descriptor(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file_.get() < 0) cannot_write(path_);
  if (exists) fchmod(file_.get(), existing.st_mode);
  target_ = target;
  temporary_ = temporary;
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (!write_all(file_.get(), bytes)) cannot_write(path_);
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  if (fsync(file_.get()) != 0 || rename(temporary_.c_str(), target_.c_str()) != 0) {
    cannot_write(path_);
  }
  temporary_.clear();
}

void AtomicFile::check_writable(const std::string& path) {
  // A pipe is not opened, as closing it again would give its reader an end of file.
  if (!is_stream(path)) {
    const AtomicFile probe(path);
  } else if (access(path.c_str(), W_OK) != 0) {
    cannot_write(path);
  }
}

void write_file(const std::string& path, std::string_view text) {
  AtomicFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace moe
