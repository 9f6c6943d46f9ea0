#include "harness/protocol/wire.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "harness/core/errors.hpp"
#include "harness/core/files.hpp"
#include "harness/core/text.hpp"
#include "harness/report/report_json.hpp"

namespace moe {
namespace {

constexpr uint64_t kMaxEnvelopeBytes = uint64_t{256} << 20U;

// Binary JSON keeps paths and messages that are not UTF-8 as they are.
std::string pack(const Json& json) {
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

Json unpack(const std::string& bytes) { return Json::from_cbor(bytes); }

// A message is the length of its envelope, the envelope, and then each tensor's bytes.
template <class Append>
void write_message(const Message& message, Append append) {
  Json listing = Json::array();
  for (const auto& [name, tensor] : message.tensors) {
    listing.push_back({name, tensor.dtype(), tensor.shape()});
  }
  const std::string envelope = pack({message.kind, message.header, listing});
  const uint64_t length = envelope.size();
  append(std::as_bytes(std::span(&length, 1)));
  append(std::as_bytes(std::span(envelope)));
  for (const auto& entry : message.tensors) append(entry.second.bytes());
}

template <class Take>
std::optional<Message> read_message(Take take) {
  uint64_t length = 0;
  if (!take(std::as_writable_bytes(std::span(&length, 1))) || length > kMaxEnvelopeBytes) {
    return std::nullopt;
  }
  std::string envelope(length, '\0');
  if (!take(std::as_writable_bytes(std::span(envelope)))) return std::nullopt;
  const Json contents = unpack(envelope);
  Message message{contents.at(0), contents.at(1), {}};
  for (const Json& entry : contents.at(2)) {
    Tensor tensor(entry.at(1).get<DType>(), entry.at(2).get<Shape>());
    if (!take(tensor.bytes())) return std::nullopt;
    message.tensors.emplace(entry.at(0), std::move(tensor));
  }
  return message;
}

Message data_message(const Json& header, Tensors tensors = {}) {
  return {Message::Kind::kData, pack(header), std::move(tensors)};
}

[[noreturn]] void cannot_share(int memory) {
  std::string cause = system_error_text();
  if (rlimit limit{}; errno == EFBIG && getrlimit(RLIMIT_FSIZE, &limit) == 0) {
    cause = fmt::format("it counts as a file, and `ulimit -f` allows those only {} KiB",
                        limit.rlim_cur / 1024);
  }
  if (ftruncate(memory, 0) != 0) cause += ", and it could not be given back";
  throw MachineError("cannot write to shared memory: " + cause);
}

}  // namespace

// The socket only rings a bell, so a reader never waits on half a message.
bool Channel::send(const Message& message) const {
  uint64_t position = 0;
  write_message(message, [&](std::span<const std::byte> bytes) {
    if (!write_at(memory, position, bytes)) cannot_share(memory);
    position += bytes.size();
  });
  const char bell = 1;
  return TEMP_FAILURE_RETRY(::send(socket, &bell, 1, MSG_NOSIGNAL)) == 1;
}

std::optional<Message> Channel::receive() const {
  char bell = 0;
  if (TEMP_FAILURE_RETRY(recv(socket, &bell, 1, 0)) != 1) return std::nullopt;
  uint64_t position = 0;
  std::optional<Message> message = read_message([&](std::span<std::byte> bytes) {
    return read_at(memory, std::exchange(position, position + bytes.size()), bytes);
  });
  constexpr uint64_t kKeptBytes = uint64_t{32} << 20U;  // more is given back to the system
  if (position > kKeptBytes && ftruncate(memory, 0) != 0) return std::nullopt;
  return message;
}

std::string flatten(const Message& message) {
  std::string flat;
  write_message(message, [&](std::span<const std::byte> bytes) {
    flat.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  });
  return flat;
}

Message unflatten(std::string_view bytes) {
  const auto take = [&](std::span<std::byte> to) {
    const size_t copied = bytes.copy(reinterpret_cast<char*>(to.data()), to.size());
    bytes.remove_prefix(copied);
    return copied == to.size();
  };
  return read_message(take).value();
}

Message encode(const TransferGroup& group) {
  Json listing = Json::array();
  Tensors payloads;
  for (const Transfer& transfer : group) {
    if (transfer.payload) payloads.emplace(std::to_string(listing.size()), *transfer.payload);
    listing.push_back(
        {transfer.kind, transfer.peer, transfer.count, transfer.dtype, transfer.reduction});
  }
  return {Message::Kind::kGroup, pack(listing), std::move(payloads)};
}

TransferGroup decode_group(const Message& message) {
  TransferGroup group;
  for (const Json& entry : unpack(message.header)) {
    const Tensor* payload = find(message.tensors, std::to_string(group.size()));
    group.push_back({entry.at(0), entry.at(1), entry.at(2), entry.at(3), entry.at(4),
                     payload != nullptr ? std::optional(*payload) : std::nullopt});
  }
  return group;
}

Message encode(const WorkerOptions& options) {
  return data_message({options.implementation, options.seed, options.schedule, options.guards,
                       options.device, options.nccl, options.describe_nccl, options.python,
                       options.on_gpu, options.list_gpus, options.process, options.load_seconds});
}

WorkerOptions decode_options(const Message& message) {
  const Json json = unpack(message.header);
  return {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4),  json.at(5),
          json.at(6), json.at(7), json.at(8), json.at(9), json.at(10), json.at(11)};
}

Message encode(const Greeting& greeting) {
  const ImplementationInfo& about = greeting.implementation;
  Json json = {{"error", greeting.error},           {"name", about.name},
               {"simulated", about.simulated},      {"nccl", about.nccl},
               {"nccl_code", about.nccl_code},      {"nccl_path", greeting.nccl_path},
               {"nccl_error", greeting.nccl_error}, {"memory_bytes", greeting.memory_bytes},
               {"gpu_uuids", greeting.gpu_uuids}};
  if (const std::optional<GpuInfo>& gpu = about.gpu) {
    json["gpu"] = {gpu->name,         gpu->count,  gpu->compute_capability,
                   gpu->memory_bytes, gpu->driver, gpu->cuda};
  }
  return data_message(json);
}

Greeting decode_greeting(const Message& message) {
  const Json json = unpack(message.header);
  Greeting greeting{json.at("error"),        {},
                    json.at("nccl_path"),    json.at("nccl_error"),
                    json.at("memory_bytes"), json.at("gpu_uuids")};
  ImplementationInfo& about = greeting.implementation;
  about.name = json.at("name");
  about.simulated = json.at("simulated");
  about.nccl = json.at("nccl");
  about.nccl_code = json.at("nccl_code");
  if (json.contains("gpu")) {
    const Json& gpu = json.at("gpu");
    about.gpu = GpuInfo{gpu.at(0), gpu.at(1), gpu.at(2), gpu.at(3), gpu.at(4), gpu.at(5)};
  }
  return greeting;
}

Message encode(const Task& task) {
  Json outputs = Json::array();
  for (const OutputSpec& spec : task.outputs) {
    outputs.push_back({spec.name, spec.accepts, spec.dtype, spec.shape, spec.required,
                       spec.keeps_dtype, spec.used_rows.value_or(-1), spec.substitute});
  }
  const Wiring& wiring = task.wiring;
  return data_message(
      {{"operation", task.operation},
       {"attributes", to_json(task.attributes)},
       {"defaulted", task.defaulted},
       {"rank", task.rank},
       {"world_size", task.world_size},
       {"layouts", to_json(task.layouts)},
       {"outputs", outputs},
       {"wiring", {wiring.transport, wiring.shares_gpu, wiring.timeout_seconds, wiring.one_host}}},
      task.inputs);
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
    const int64_t rows = spec.at(6);
    task.outputs.push_back({spec.at(0), spec.at(1), spec.at(2), spec.at(3), spec.at(4), spec.at(5),
                            rows < 0 ? std::nullopt : std::optional(rows), spec.at(7)});
  }
  const Json& wiring = json.at("wiring");
  task.wiring = {wiring.at(0), wiring.at(1), wiring.at(2), wiring.at(3)};
  return task;
}

Message encode(const Outcome& outcome) {
  Json failures = Json::array();
  for (const Failure& failure : outcome.failures) failures.push_back(to_json(failure));
  Json timed;
  if (const std::optional<RoundResult>& result = outcome.timed) {
    const Round& round = result->round;
    timed = {
        round.calls,    round.cpu_us,      round.samples,         round.throttled,
        result->launch, result->by_events, result->work.launches, result->work.warp_collectives};
  }
  return data_message(
      {outcome.status, outcome.reason, failures, timed, outcome.intact, outcome.connected},
      outcome.outputs);
}

Outcome decode_outcome(const Message& message) {
  const Json json = unpack(message.header);
  Outcome outcome{json.at(0), json.at(1), {}, message.tensors};
  outcome.intact = json.at(4);
  outcome.connected = json.at(5);
  for (const Json& failure : json.at(2)) outcome.failures.push_back(failure_from_json(failure));
  if (const Json& timed = json.at(3); !timed.is_null()) {
    outcome.timed = {{0, 0, timed.at(0), timed.at(1), timed.at(2), timed.at(3)},
                     timed.at(4),
                     timed.at(5),
                     {timed.at(6), timed.at(7)}};
  }
  return outcome;
}

Message encode(const RoundRequest& request) {
  return {Message::Kind::kRound,
          pack({request.cold, request.samples, request.calls, request.core, request.may_capture}),
          {}};
}

RoundRequest decode_round_request(const Message& message) {
  const Json json = unpack(message.header);
  return {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4)};
}

Message encode(const Limits& limits) {
  return data_message(Json::array({limits.copy_gb_per_s, limits.empty_launch_us}));
}

Limits decode_limits(const Message& message) {
  const Json json = unpack(message.header);
  return {json.at(0), json.at(1)};
}

Message encode(const FreeMemory& memory) {
  Json json = Json::array({memory.host_bytes});
  if (memory.gpu_bytes) json.push_back(*memory.gpu_bytes);
  return data_message(json);
}

FreeMemory decode_free_memory(const Message& message) {
  const Json json = unpack(message.header);
  return {json.at(0), json.size() > 1 ? std::optional(json.at(1).get<uint64_t>()) : std::nullopt};
}

}  // namespace moe
