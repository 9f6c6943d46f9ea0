#include "harness/cases/case_file.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "harness/cases/safetensors.hpp"
#include "harness/core/errors.hpp"

namespace moe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCaseFileVersion = "1";

struct TensorName {
  std::optional<size_t> rank;
  bool is_input = false;
  std::string name;
};

TensorName parse_tensor_name(const std::string& full) {
  TensorName parsed;
  std::string_view rest = full;
  if (rest.starts_with("rank")) {
    size_t rank = 0;
    std::from_chars(full.data() + 4, full.data() + full.size(), rank);
    const std::string prefix = fmt::format("rank{}.", rank);
    if (rest.starts_with(prefix)) {
      parsed.rank = rank;
      rest.remove_prefix(prefix.size());
    }
  }
  parsed.is_input = rest.starts_with("in.");
  if (!parsed.is_input && !rest.starts_with("out.")) {
    bad_input("tensor '{}' must be named in.NAME or out.NAME, or rankN.in.NAME or rankN.out.NAME",
              full);
  }
  parsed.name = rest.substr(rest.find('.') + 1);
  return parsed;
}

void distribute(const Tensors& tensors, std::vector<RankData>& ranks) {
  for (const auto& [full, tensor] : tensors) {
    const TensorName parsed = parse_tensor_name(full);
    if (parsed.rank && *parsed.rank >= ranks.size()) {
      bad_input("tensor '{}' names rank {}, but the attribute 'ranks' is {}", full, *parsed.rank,
                ranks.size());
    }
    if (!parsed.rank && !parsed.is_input && ranks.size() > 1) {
      bad_input("output '{}' needs a rank prefix, as there are {} ranks", full, ranks.size());
    }
    for (size_t r = parsed.rank.value_or(0); r <= parsed.rank.value_or(ranks.size() - 1); ++r) {
      Tensors& side = parsed.is_input ? ranks[r].inputs : ranks[r].outputs;
      if (!side.emplace(parsed.name, tensor).second) {
        bad_input("tensor '{}' is given both with and without a rank prefix", full);
      }
    }
  }
}

std::optional<std::string> take(std::map<std::string, std::string>& from, const std::string& key) {
  const auto node = from.extract(key);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

std::vector<CaseFilePath> files_in(const std::string& folder) {
  std::vector<CaseFilePath> found;
  try {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      const fs::path& path = entry.path();
      // "._NAME" is the attribute file that macOS puts in archives.
      if (path.extension() == kCaseFileExtension && !entry.is_directory() &&
          !path.filename().string().starts_with("._")) {
        found.push_back({path, path.lexically_relative(folder)});
      }
    }
  } catch (const fs::filesystem_error& error) {
    bad_input("{}: cannot list the folder: {}", folder, error.code().message());
  }
  std::ranges::sort(found, {}, &CaseFilePath::path);
  return found;
}

}  // namespace

CaseData read_case_file(const std::string& path) {
  SafetensorsFile file = read_safetensors(path);
  const std::string version =
      take(file.metadata, "version").value_or(std::string(kCaseFileVersion));
  if (version != kCaseFileVersion) {
    bad_input("the case file's version is '{}'; this release reads version {}", version,
              kCaseFileVersion);
  }
  CaseData data;
  data.operation = take(file.metadata, "op").value_or("");
  if (data.operation.empty()) bad_input("the metadata has no 'op', so this is not a case file");
  const std::string attributes = take(file.metadata, "attrs").value_or("{}");
  const std::string layouts = take(file.metadata, "layouts").value_or("{}");
  with_context("attrs", [&] { data.attributes = settings_from_json(parse_json(attributes)); });
  with_context("layouts", [&] { data.layouts = layouts_from_json(parse_json(layouts)); });
  data.notes = std::move(file.metadata);

  const Value* ranks = data.attributes.find("ranks");
  data.ranks.resize(ranks != nullptr ? kRanks.read(*ranks) : 1);
  distribute(file.tensors, data.ranks);
  return data;
}

void write_case_file(const std::string& path, const CaseData& data) {
  SafetensorsFile file{data.notes, {}};
  file.metadata["version"] = kCaseFileVersion;
  file.metadata["op"] = data.operation;
  file.metadata["attrs"] = dump_json(to_json(data.attributes));
  if (!data.layouts.empty()) file.metadata["layouts"] = dump_json(to_json(data.layouts));
  for (size_t rank = 0; rank < data.ranks.size(); ++rank) {
    for (const auto& [name, tensor] : data.ranks[rank].inputs) {
      file.tensors.emplace(data.label(rank, "in." + name), tensor);
    }
    for (const auto& [name, tensor] : data.ranks[rank].outputs) {
      file.tensors.emplace(data.label(rank, "out." + name), tensor);
    }
  }
  std::error_code reported_by_the_write;
  fs::create_directories(fs::path(path).parent_path(), reported_by_the_write);
  write_safetensors(path, file);
}

std::vector<CaseFilePath> find_case_files(const std::vector<std::string>& arguments) {
  std::vector<CaseFilePath> files;
  std::set<fs::path> seen;
  const auto add = [&](const CaseFilePath& file) {
    if (seen.insert(fs::path(file.path).lexically_normal()).second) files.push_back(file);
  };
  for (const std::string& argument : arguments) {
    std::error_code error;
    if (!fs::is_directory(argument, error)) {
      add({argument, fs::path(argument).filename()});
      continue;
    }
    const std::vector<CaseFilePath> found = files_in(argument);
    if (found.empty()) bad_input("{}: the folder has no {} files", argument, kCaseFileExtension);
    std::ranges::for_each(found, add);
  }
  return files;
}

}  // namespace moe
