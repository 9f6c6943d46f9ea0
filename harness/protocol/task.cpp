#include "harness/protocol/task.hpp"

namespace moe {

Task make_task(const Operation& operation, const CaseData& data, size_t rank,
               const Wiring& wiring) {
  Task task;
  task.wiring = wiring;
  task.operation = operation.name;
  task.attributes = data.attributes;
  for (const auto& [name, value] : data.attributes) {
    if (find_field(operation.attributes, name, "attribute").fallback == value) {
      task.defaulted.push_back(name);
    }
  }
  task.rank = static_cast<int>(rank);
  task.world_size = static_cast<int>(data.ranks.size());
  task.inputs = data.ranks[rank].inputs;
  task.layouts = data.layouts;
  task.outputs = operation.outputs(data, rank);
  return task;
}

Outcome Outcome::with_status(Status status, std::string reason) {
  return {status, std::move(reason), {}, {}};
}

Outcome Outcome::failed(std::string_view rule, std::string message) {
  Failure failure;
  failure.rule = rule;
  failure.message = std::move(message);
  return {Status::kFail, {}, {failure}, {}};
}

}  // namespace moe
