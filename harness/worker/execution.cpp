#include "harness/worker/execution.hpp"

#include <algorithm>

#include "harness/core/errors.hpp"
#include "harness/core/parallel.hpp"
#include "harness/worker/input_image.hpp"

namespace moe {
namespace {

constexpr uint64_t kMaxWorkspaceBytes = uint64_t{1} << 48U;
constexpr size_t kWatchedBytes = size_t{16} << 20U;  // of each buffer, for late writes

// A plug-in's own exception, std::bad_alloc included, must not be mistaken for the harness's.
template <class Call>
int enter_plugin(int (*function)(Call*), moe_call& call) noexcept {
  return function(&call);
}

}  // namespace

Execution::Execution(const moe_plugin& plugin, const Device& device, Task task, bool guards,
                     EngineFor engine_for)
    : plugin_(plugin),
      device_(device),
      task_(std::move(task)),
      guards_(guards),
      engine_for_(std::move(engine_for)),
      call_(task_, {plugin.memory, device.ordinal()}, device.stream()) {}

Outcome Execution::prepare() {
  const int status = enter_plugin(plugin_.prepare, call_.get());
  if (status == MOE_DECLINED) return Outcome{Status::kUnsupported, call_.message()};
  if (status != MOE_OK) {
    return Outcome::failed("returned_error", "prepare returned an error: " + call_.message());
  }
  Outcome plan = check_plan();
  if (plan.status == Status::kPass) stage_buffers();
  return plan;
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

void Execution::stage_buffers() {
  for (const auto& [name, tensor] : task_.inputs) {
    Input input{name, lay_out(tensor, task_.layout_of(name)), nullptr};
    input.buffer = allocate(fmt::format("the input '{}'", name), input.image.bytes().size());
    device_.upload(input.buffer->data(), input.image.bytes());
    call_.input(inputs_.size()).data = input.buffer->data();
    inputs_.push_back(std::move(input));
  }
  task_.inputs.clear();
  for (Output& output : outputs_) {
    const OutputSpec& spec = *output.spec;
    const size_t bytes = static_cast<size_t>(element_count(spec.shape)) * size_of(output.dtype);
    output.buffer = allocate(fmt::format("the output '{}'", spec.name), bytes);
    call_.output(&spec - task_.outputs.data()).tensor.data = output.buffer->data();
  }
  poison_outputs();
  workspace_ = allocate("the workspace", call_.get().workspace_bytes);
  device_.fill(workspace_->data(), poison_for(DType::kF32), call_.get().workspace_bytes);
  call_.get().workspace = workspace_->data();
  device_.synchronize();
}

void Execution::poison_outputs() const {
  for (const Output& output : outputs_) {
    device_.fill(output.buffer->data(), poison_for(output.dtype), output.buffer->size());
  }
}

Workload Execution::workload() {
  if (task_.transport.kind != Transport::kNone) {
    call_.get().communicator = &communicator_.emplace(engine_for_(task_), task_).table();
  }
  for (const Input& input : inputs_) input.buffer->arm();
  for (const Output& output : outputs_) output.buffer->arm();
  workspace_->arm();
  const auto wait = [this](bool returned_ok) {
    if (communicator_) communicator_->finish(returned_ok);
    device_.synchronize();
  };
  const auto enqueue = [this, wait] {
    if (enter_plugin(plugin_.run, call_.get()) == MOE_OK) return;
    wait(false);  // a fault of the device or of a peer is the better explanation
    throw StepError(Outcome::failed("returned_error", "run returned an error: " + call_.message()));
  };
  const bool staged = communicator_ && task_.transport.kind != Transport::kNccl;
  return {enqueue, [wait] { wait(true); }, call_.get().synchronizes != 0 || staged};
}

// Runs it as it was timed, if it was; checks that it wrote only where it may; fetches the outputs.
Outcome Execution::run() {
  const Workload work = workload();
  const auto hold_default_stream = device_.runtime().hold_default_stream;
  if (hold_default_stream != nullptr) check_device(hold_default_stream(1));
  sampler_.replay(work);
  work.wait();
  Verdict verdict;
  if (hold_default_stream != nullptr) check_stream_use(verdict);
  Tensors outputs;
  for (const Output& output : outputs_) outputs.emplace(output.spec->name, fetch(output, verdict));
  for (const Input& input : inputs_) check_input(input, verdict);
  workspace_->check_guards(verdict);
  return Outcome::of_checks(verdict, std::move(outputs));
}

// The call's stream has finished, while the default stream was blocked. This unblocks it. Only work
// that was wrongly put there can then change a buffer, so a legal kernel cannot fail by timing.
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

Outcome Execution::time(const RoundRequest& request) {
  // Cores of a shared machine differ in speed, so both sides of a ratio start on the same one.
  move_to_core(request.core + task_.rank);
  Workload work = workload();
  if (task_.transport.kind == Transport::kNccl) {
    if (!barrier_) barrier_ = allocate("the ranks' barrier", sizeof(int64_t));
    device_.fill(barrier_->data(), std::byte{0}, sizeof(int64_t));
    work.barrier = [&] { communicator_.value().sum_over_ranks(barrier_->data()); };
  }
  return {.timed = sampler_.run_round(work, request)};
}

Outcome Execution::rerun(Task fresh) {
  for (Input& input : inputs_) {
    const Tensor image = lay_out(fresh.inputs.at(input.name), fresh.layout_of(input.name));
    if (image.shape() != input.image.shape()) throw std::logic_error("fresh inputs changed shape");
    input.image = image;
    device_.upload(input.buffer->data(), image.bytes());
  }
  for (size_t i = 0; i < task_.outputs.size(); ++i)
    task_.outputs[i].used_rows = fresh.outputs[i].used_rows;
  poison_outputs();
  device_.synchronize();  // as before the first call
  return run();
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
  // In pieces, to save memory. They are few, as a simulated copy is slower the more is allocated.
  const size_t chunk = std::max(size_t{1} << 20U, before.size() / 16);
  std::vector<std::byte> after;
  for (size_t first = 0; first < before.size(); first += chunk) {
    after.resize(std::min(chunk, before.size() - first));
    device_.download(after, input.buffer->data() + first);
    if (!check_unchanged(input.name, input.image, first, after, verdict)) return;
  }
}

}  // namespace moe
