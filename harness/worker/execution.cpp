#include "harness/worker/execution.hpp"

#include <algorithm>

#include "harness/core/errors.hpp"
#include "harness/core/parallel.hpp"
#include "harness/worker/input_image.hpp"

namespace moe {
namespace {

constexpr uint64_t kMaxWorkspaceBytes = uint64_t{1} << 48U;
constexpr size_t kWatchedBytes = size_t{16} << 20U;  // of each buffer, for late writes

// A NaN in every float type. Integers get another byte, since all ones is the legal id -1.
constexpr std::byte kFloatPoison{0xFF};
constexpr std::byte kIntegerPoison{0xA5};

std::byte poison_for(DType dtype) {
  return belongs(dtype, DTypeClass::kFlag) ? kIntegerPoison : kFloatPoison;
}

// A plug-in's own exception, std::bad_alloc included, must not pass for the harness's.
template <class Call>
int enter_plugin(int (*function)(Call*), moe_call& call) noexcept {
  return function(&call);
}

}  // namespace

Execution::Execution(const moe_plugin& plugin, const Device& device, Task task, bool guards)
    : plugin_(plugin),
      device_(device),
      task_(std::move(task)),
      guards_(guards),
      call_(task_, {plugin.memory, device.ordinal()}, device.stream()) {}

Outcome Execution::prepare() {
  const int status = enter_plugin(plugin_.prepare, call_.get());
  if (status == MOE_DECLINED) return Outcome::with_status(Status::kUnsupported, call_.message());
  if (status != MOE_OK) {
    return Outcome::failed("returned_error", "prepare returned an error: " + call_.message());
  }
  Outcome plan = check_plan();
  if (plan.status != Status::kPass) return plan;

  stage_inputs();
  stage_outputs();
  workspace_ = allocate("the workspace", call_.get().workspace_bytes);
  device_.fill(workspace_->data(), kFloatPoison, call_.get().workspace_bytes);
  call_.get().workspace = workspace_->data();
  device_.synchronize();
  return {};
}

Outcome Execution::check_plan() {
  if (call_.get().workspace_bytes > kMaxWorkspaceBytes) {
    return Outcome::failed("bad_plan", fmt::format("prepare asked for a workspace of {} bytes",
                                                   call_.get().workspace_bytes));
  }
  for (size_t i = 0; i < task_.outputs.size(); ++i) {
    const OutputSpec& spec = task_.outputs[i];
    const moe_argument& planned = call_.output(i);
    const std::optional<DType> dtype = from_plugin(planned.tensor.dtype);
    const bool replaced = moe_output(&call_.get(), spec.substitute.c_str()) != nullptr;
    if (planned.produced == 0 && spec.required && !replaced) {
      return Outcome::failed("bad_plan",
                             fmt::format("prepare withdrew the required output '{}'", spec.name));
    }
    if (planned.produced == 0) continue;
    if (!dtype || !spec.admits(*dtype)) {
      return Outcome::failed("bad_plan", fmt::format("the dtype of the output '{}' must be {}",
                                                     spec.name, spec.wanted_dtype()));
    }
    outputs_.push_back({&spec, *dtype, nullptr});
  }
  return {};
}

std::unique_ptr<GuardedBuffer> Execution::allocate(std::string label, size_t bytes) const {
  return std::make_unique<GuardedBuffer>(device_, std::move(label), bytes, guards_);
}

void Execution::stage_inputs() {
  for (const auto& [name, tensor] : task_.inputs) {
    Input input{name, lay_out(tensor, layout_of(task_, name)), nullptr};
    input.buffer = allocate(fmt::format("the input '{}'", name), input.image.bytes().size());
    device_.upload(input.buffer->data(), input.image.bytes());
    call_.input(inputs_.size()).data = input.buffer->data();
    inputs_.push_back(std::move(input));
  }
  task_.inputs.clear();
}

void Execution::stage_outputs() {
  for (Output& output : outputs_) {
    const OutputSpec& spec = *output.spec;
    const size_t bytes = output.bytes();
    output.buffer = allocate(fmt::format("the output '{}'", spec.name), bytes);
    device_.fill(output.buffer->data(), poison_for(output.dtype), bytes);
    call_.output(&spec - task_.outputs.data()).tensor.data = output.buffer->data();
  }
}

Workload Execution::workload(Communicator* communicator) {
  if (communicator != nullptr) call_.get().communicator = &communicator->table();
  for (const Input& input : inputs_) input.buffer->arm();
  for (const Output& output : outputs_) output.buffer->arm();
  workspace_->arm();
  const auto wait = [this, communicator](bool returned_ok) {
    if (communicator != nullptr) communicator->finish(returned_ok);
    device_.synchronize();
  };
  const auto enqueue = [this, wait] {
    if (enter_plugin(plugin_.run, call_.get()) == MOE_OK) return;
    wait(false);  // a fault of the device or of a peer is the better explanation
    throw RunError("run returned an error: " + call_.message());
  };
  const bool staged = communicator != nullptr && task_.wiring.transport != Transport::kNccl;
  return {enqueue, [wait] { wait(true); }, call_.get().synchronizes != 0 || staged};
}

Outcome Execution::run(Communicator* communicator) { return call_once(workload(communicator)); }

// In the way that the samples did, if there were any.
Outcome Execution::call_once(const Workload& work) {
  const auto hold_default_stream = device_.runtime().hold_default_stream;
  if (hold_default_stream != nullptr) check_device(hold_default_stream(1));
  sampler_.replay(work);
  work.wait();
  Verdict verdict;
  if (hold_default_stream != nullptr) check_stream_use(verdict);
  return collect(std::move(verdict));
}

// The call's stream is done, and the default stream has been held. Only work that the call left
// outside its stream can change a buffer now, so no timing can make a legal kernel fail.
void Execution::check_stream_use(Verdict& verdict) const {
  const moe_runtime& runtime = device_.runtime();
  std::vector<const GuardedBuffer*> watched;
  if (runtime.is_busy == nullptr || runtime.is_busy(nullptr) != 0) {
    for (const Output& output : outputs_) watched.push_back(output.buffer.get());
    // A peer may legally still be writing to this rank's workspace.
    if (task_.world_size == 1) watched.push_back(workspace_.get());
  }
  const auto contents = [&](const GuardedBuffer* buffer) {
    std::vector<std::byte> bytes(std::min(buffer->size(), kWatchedBytes));
    device_.download(bytes, buffer->data());
    return bytes;
  };
  std::vector<std::vector<std::byte>> before(watched.size());
  std::ranges::transform(watched, before.begin(), contents);
  check_device(runtime.hold_default_stream(0));
  for (size_t i = 0; i < watched.size(); ++i) {
    if (contents(watched[i]) == before[i]) continue;
    verdict.fail("default_stream", [&](Failure& failure) {
      failure.message = fmt::format(
          "{} was written after call->stream had finished: all work must be on that stream, and "
          "none on the default stream",
          watched[i]->label());
    });
  }
}

Outcome Execution::time(Communicator* communicator, const RoundRequest& request) {
  // Cores of a shared machine differ in speed, so both sides of a ratio start on the same one.
  move_to_core(request.core + task_.rank);
  Outcome outcome;
  Workload work = workload(communicator);
  if (task_.wiring.transport == Transport::kNccl) {
    if (!token_) token_ = allocate("the ranks' barrier", sizeof(int64_t));
    device_.fill(token_->data(), std::byte{0}, sizeof(int64_t));
    work.line_up = [&] {
      const moe_communicator& peers = communicator->table();
      peers.all_reduce(&peers, token_->data(), token_->data(), 1, to_plugin(DType::kI64), MOE_SUM,
                       device_.stream());
    };
  }
  outcome.timed = sampler_.run_round(work, request);
  return outcome;
}

Outcome Execution::rerun(Communicator* communicator, Task fresh) {
  for (Input& input : inputs_) {
    const Tensor image = lay_out(fresh.inputs.at(input.name), layout_of(fresh, input.name));
    if (image.shape() != input.image.shape()) throw std::logic_error("fresh inputs changed shape");
    input.image = image;
    device_.upload(input.buffer->data(), image.bytes());
  }
  for (size_t i = 0; i < task_.outputs.size(); ++i)
    task_.outputs[i].used_rows = fresh.outputs[i].used_rows;
  for (const Output& output : outputs_) {
    device_.fill(output.buffer->data(), poison_for(output.dtype), output.bytes());
  }
  device_.synchronize();  // as before the first call
  return call_once(workload(communicator));
}

Outcome Execution::collect(Verdict verdict) {
  Outcome outcome;
  for (const Output& output : outputs_) {
    outcome.outputs.emplace(output.spec->name, fetch(output, verdict));
  }
  for (const Input& input : inputs_) check_input(input, verdict);
  workspace_->check_guards(verdict);
  outcome.status = verdict.passed() ? Status::kPass : Status::kFail;
  outcome.failures = verdict.failures();
  return outcome;
}

Tensor Execution::fetch(const Output& output, Verdict& verdict) const {
  Shape shape = output.spec->shape;
  if (const std::optional<int64_t> rows = output.spec->used_rows) shape[0] = *rows;
  Tensor tensor(output.dtype, shape);
  output.buffer->check_guards(verdict);
  device_.download(tensor.bytes(), output.buffer->data());
  return tensor;
}

void Execution::check_input(const Input& input, Verdict& verdict) const {
  input.buffer->check_guards(verdict);
  const std::span<const std::byte> before = input.image.bytes();
  // In pieces, to spare memory; but in few, as each simulated copy costs time for all device
  // memory.
  const size_t chunk = std::max(size_t{1} << 20U, before.size() / 16);
  std::vector<std::byte> after;
  for (size_t first = 0; first < before.size(); first += chunk) {
    after.resize(std::min(chunk, before.size() - first));
    device_.download(after, input.buffer->data() + first);
    if (!check_unchanged(input.name, input.image, first, after, verdict)) return;
  }
}

std::vector<std::string> unwritten_outputs(const Tensors& outputs) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : outputs) {
    const std::byte poison = poison_for(tensor.dtype());
    const auto is_poison = [&](std::byte byte) { return byte == poison; };
    if (tensor.size() > 0 && std::ranges::all_of(tensor.bytes(), is_poison)) names.push_back(name);
  }
  return names;
}

}  // namespace moe
