// The readers take paths and print, so a target needs somewhere for both.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace moe::fuzz {

// In a folder that a clean exit removes, and a crash leaves to be looked at.
std::string scratch_path(std::string_view name);

std::string contents_of(const std::string& path);

// Discards what is printed to `stdout` or `stderr` while it lives. The descriptor stays open, for
// the sanitizers.
class Muted {
 public:
  explicit Muted(FILE*& stream);
  Muted(const Muted&) = delete;
  Muted& operator=(const Muted&) = delete;
  ~Muted() { stream_ = original_; }

 private:
  FILE*& stream_;
  FILE* original_;
};

}  // namespace moe::fuzz
