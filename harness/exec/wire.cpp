#include "harness/exec/wire.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

constexpr uint64_t kMaxEnvelopeBytes = uint64_t{16} << 20U;

// Binary JSON keeps paths and messages that are not UTF-8 as they are.
std::string pack(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

Json unpack(const std::string& bytes) { return Json::from_cbor(bytes); }

}  // namespace

// The socket carries only the envelope's length, so a reader never waits on half a message.
bool Channel::send(const Message& message) const {
  Json listing = Json::array();
  for (const auto& [name, tensor] : message.tensors) {
    listing.push_back({name, tensor.dtype(), tensor.shape()});
  }
  const std::string envelope = pack({message.header, listing});
  uint64_t position = 0;
  const auto append = [&](std::span<const std::byte> bytes) {
    if (!write_at(memory, position, bytes)) {
      throw MachineError("cannot write to shared memory: " + system_error_text());
    }
    position += bytes.size();
  };
  append(std::as_bytes(std::span(envelope)));
  for (const auto& entry : message.tensors) append(entry.second.bytes());
  const uint64_t length = envelope.size();
  return TEMP_FAILURE_RETRY(::send(socket, &length, sizeof(length), MSG_NOSIGNAL)) ==
         sizeof(length);
}

std::optional<Message> Channel::receive() const {
  uint64_t length = 0;
  const ssize_t got = TEMP_FAILURE_RETRY(recv(socket, &length, sizeof(length), 0));
  if (got != sizeof(length) || length > kMaxEnvelopeBytes) return std::nullopt;
  std::string envelope(length, '\0');
  if (!read_at(memory, 0, std::as_writable_bytes(std::span(envelope)))) return std::nullopt;
  const Json contents = unpack(envelope);
  Message message{contents.at(0), {}};
  uint64_t position = length;
  for (const Json& entry : contents.at(1)) {
    Tensor tensor(entry.at(1).get<DType>(), entry.at(2).get<Shape>());
    if (!read_at(memory, position, tensor.bytes())) return std::nullopt;
    position += tensor.bytes().size();
    message.tensors.emplace(entry.at(0), std::move(tensor));
  }
  constexpr uint64_t kKeptBytes = uint64_t{32} << 20U;  // more is given back to the system
  if (position > kKeptBytes && ftruncate(memory, 0) != 0) return std::nullopt;
  return message;
}

Message encode(const WorkerOptions& options) {
  return {pack({options.implementation, options.seed, options.schedule, options.guards,
                options.device, options.nccl, options.describe_nccl}),
          {}};
}

WorkerOptions decode_options(const Message& message) {
  const Json json = unpack(message.header);
  return {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4), json.at(5), json.at(6)};
}

Message encode(const Greeting& greeting) {
  const ImplementationInfo& about = greeting.implementation;
  Json json = {{"error", greeting.error},         {"name", about.name},
               {"simulated", about.simulated},    {"nccl", about.nccl},
               {"nccl_path", greeting.nccl_path}, {"nccl_error", greeting.nccl_error}};
  if (const std::optional<GpuInfo>& gpu = about.gpu) {
    json["gpu"] = {gpu->name,         gpu->count,  gpu->compute_capability,
                   gpu->memory_bytes, gpu->driver, gpu->cuda};
  }
  return {pack(json), {}};
}

Greeting decode_greeting(const Message& message) {
  const Json json = unpack(message.header);
  Greeting greeting{json.at("error"), {}, json.at("nccl_path"), json.at("nccl_error")};
  ImplementationInfo& about = greeting.implementation;
  about.name = json.at("name");
  about.simulated = json.at("simulated");
  about.nccl = json.at("nccl");
  if (json.contains("gpu")) {
    const Json& gpu = json.at("gpu");
    about.gpu = GpuInfo{gpu.at(0), gpu.at(1), gpu.at(2), gpu.at(3), gpu.at(4), gpu.at(5)};
  }
  return greeting;
}

Message encode(const Task& task) {
  Json outputs = Json::array();
  for (const OutputSpec& spec : task.outputs) {
    outputs.push_back({spec.name, spec.accepts, spec.dtype, spec.shape, spec.required});
  }
  return {pack({{"operation", task.operation},
                {"attributes", to_json(task.attributes)},
                {"defaulted", task.defaulted},
                {"rank", task.rank},
                {"world_size", task.world_size},
                {"layouts", to_json(task.layouts)},
                {"outputs", outputs}}),
          task.inputs};
}

Task decode_task(const Message& message) {
  const Json json = unpack(message.header);
  Task task;
  task.operation = json.at("operation");
  task.attributes = settings_from_json(json.at("attributes"));
  task.defaulted = json.at("defaulted");
  task.rank = json.at("rank");
  task.world_size = json.at("world_size");
  task.inputs = message.tensors;
  task.layouts = layouts_from_json(json.at("layouts"));
  for (const Json& spec : json.at("outputs")) {
    task.outputs.push_back({spec.at(0), spec.at(1), spec.at(2), spec.at(3), spec.at(4)});
  }
  return task;
}

Message encode(const Outcome& outcome) {
  Json failures = Json::array();
  for (const Failure& failure : outcome.failures) failures.push_back(to_json(failure));
  return {pack({outcome.status, outcome.reason, failures}), outcome.outputs};
}

Outcome decode_outcome(const Message& message) {
  const Json json = unpack(message.header);
  Outcome outcome{json.at(0), json.at(1), {}, message.tensors};
  for (const Json& failure : json.at(2)) outcome.failures.push_back(failure_from_json(failure));
  return outcome;
}

}  // namespace moe
