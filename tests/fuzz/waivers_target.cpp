// What `--waivers` does with a file.
#include "harness/render/render.hpp"
#include "harness/waivers/waivers.hpp"
#include "tests/fuzz/mutate_json.hpp"
#include "tests/fuzz/target.hpp"

namespace moe::fuzz {
namespace {

std::vector<std::string> waivers_seeds() {
  return {project_file("tests/fuzz/seeds/waivers.json"), R"([{"pattern": "*", "reason": "all"}])"};
}

void use_waivers(const std::string& path) {
  const std::vector<Waiver> waivers = read_waivers(path);
  const std::vector<std::string> names{"topk/designs/tokens=4,experts=8,k=2,input=non_finite",
                                       "scatter/mine/op=global_scatter,ranks=8", "\xFF é", ""};
  unmatched(waivers, names);
  ImplementationInfo implementation;
  implementation.name = "cuda";
  implementation.gpu.emplace().name = "NVIDIA A100";
  for (const std::string& name : names) {
    for (const Status status : {Status::kPass, Status::kCrash, Status::kInvalid}) {
      CaseResult result;
      result.name = name;
      result.status = status;
      result = with_waiver(waivers, implementation, result);
      if (result.status != status && (result.waiver.empty() || status == Status::kInvalid)) {
        throw std::logic_error("a waiver hid a bad file, or gave no reason");
      }
      explain(result);
    }
  }
}

}  // namespace

const Target kWaiversTarget{"waivers", waivers_seeds, mutate_json, use_waivers};

}  // namespace moe::fuzz
