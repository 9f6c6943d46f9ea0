#pragma once

#include <string>

namespace moe {

struct NcclLibrary {
  void* handle = nullptr;
  std::string path;
  std::string version;
  int version_code = 0;  // 22809 for 2.28.9
};

std::string nccl_version_text(int code);

// Loads NCCL from `hint`, a file or a folder. With no hint, tries the loader's own search path
// and then Python's packages, where pip puts it for PyTorch. Throws a machine error.
NcclLibrary load_nccl(const std::string& hint);

}  // namespace moe
