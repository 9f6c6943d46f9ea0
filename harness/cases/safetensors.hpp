#pragma once

#include <map>
#include <string>

#include "harness/core/tensor.hpp"

namespace moe {

inline constexpr uint64_t kMaxHeaderBytes = uint64_t{16} << 20U;

struct SafetensorsFile {
  std::map<std::string, std::string> metadata;
  Tensors tensors;
};

// Checks the whole header against the file's size before it allocates any tensor.
SafetensorsFile read_safetensors(const std::string& path);
void write_safetensors(const std::string& path, const SafetensorsFile& contents);

}  // namespace moe
