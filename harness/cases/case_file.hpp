#pragma once

#include <string>
#include <vector>

#include "harness/cases/case_data.hpp"

namespace moe {

inline constexpr std::string_view kCaseFileExtension = ".safetensors";

// Checks the container only; `validate_inputs` checks the case against its contract.
CaseData read_case_file(const std::string& path);
void write_case_file(const std::string& path, const CaseData& data);

struct CaseFilePath {
  std::string path;
  std::string relative;  // to the folder that was named, or the bare file name
};

// Expands folders, at any depth and in sorted order. Anything else is taken as a file.
std::vector<CaseFilePath> find_case_files(const std::vector<std::string>& arguments);

}  // namespace moe
