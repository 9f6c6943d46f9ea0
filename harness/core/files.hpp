#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace moe {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// These return false on an error or an early end, with errno set.
bool read_at(int descriptor, uint64_t offset, std::span<std::byte> to);
bool write_at(int descriptor, uint64_t offset, std::span<const std::byte> from);
bool write_all(int descriptor, std::span<const std::byte> from);

uint64_t size_of_file(int descriptor);

// A pipe or a device, as opposed to a file, a folder or nothing.
bool is_stream(const std::string& path);

// Pipes work too, and gzip is inflated. Throws an input error past `limit` bytes of text.
std::string read_text_file(const std::string& path, size_t limit);

// Makes the folder if need be. Throws an input error if files cannot be written there.
void make_writable_directory(const std::string& directory);

// Readers see the old file or the whole new one, never a part. A pipe or a device, which cannot
// be replaced, is written in place. Errors are input errors that name the path.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

  // Throws now what writing `path` would throw later, and leaves nothing behind.
  static void check_writable(const std::string& path);

 private:
  std::string path_;
  std::string target_;
  std::string temporary_;
  Descriptor file_;
};

void write_file(const std::string& path, std::string_view text);  // as an AtomicFile

}  // namespace moe
