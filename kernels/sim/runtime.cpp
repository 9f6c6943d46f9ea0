#include <array>
#include <chrono>
#include <cstring>
#include <deque>
#include <list>
#include <memory>

#include "kernels/sim/grid.hpp"
#include "kernels/sim/memory.hpp"
#include "kernels/sim/sanitizer.hpp"

namespace moe::sim {
namespace {

using Work = std::deque<std::function<void()>>;

struct Stream {
  Work pending;
  std::unique_ptr<Work> captured;  // while a graph is being made
  bool capture_failed = false;
};

struct Device {
  DeviceMemory memory;
  std::list<Stream> streams{1};  // the first is the default stream
  Order order = Order::kRandom;
  uint64_t seed = 0;
  std::string error;
  std::array<std::chrono::steady_clock::time_point, 2> marks;

  const char* status() const { return error.empty() ? nullptr : error.c_str(); }
};

Device& device() {
  static Device instance;
  return instance;
}

Stream* stream_of(void* handle) {
  return handle != nullptr ? static_cast<Stream*>(handle) : &device().streams.front();
}

const char* enqueue(void* stream, std::function<void()> work) {
  for (Stream& known : device().streams) {
    if (&known != stream_of(stream)) continue;
    if (device().error.empty())
      (known.captured ? *known.captured : known.pending).push_back(std::move(work));
    return device().status();
  }
  return "invalid stream: use the one in moe_call";
}

const char* open_device(const moe_runtime_options* options, moe_device_info* info, void** stream) {
  const std::string_view schedule = options->schedule;
  Device& opened = device();
  opened.order = Order::kRandom;
  if (schedule == "forward") opened.order = Order::kForward;
  if (schedule == "reversed") opened.order = Order::kReversed;
  opened.seed = options->seed;
  opened.error.clear();
  *stream = &opened.streams.emplace_back();
  info->count = 1;
  return nullptr;
}

const char* synchronize(void* stream) {
  if (const char* error = enqueue(stream, [] {})) return error;
  Stream& own = *stream_of(stream);
  if (own.captured) {
    own.capture_failed = true;
    return "a stream cannot be synchronised while it is captured";
  }
  Work& work = own.pending;
  device().memory.set_accessible(true);
  for (; !work.empty() && device().error.empty(); work.pop_front()) work.front()();
  device().memory.set_accessible(false);
  work.clear();
  return device().status();
}

// Like cudaFree, this first waits for the work that may use the memory.
void release(void* memory) {
  for (Stream& stream : device().streams) {
    if (!stream.pending.empty()) synchronize(&stream);
  }
  device().memory.release(memory);
}

const char* copy(void* to, const void* from, size_t bytes, void* stream, bool to_device) {
  const DeviceMemory& memory = device().memory;
  if (!memory.in_one_allocation(to_device ? to : from, bytes) ||
      memory.owns(to_device ? from : to)) {
    return "invalid copy: it must join host memory and one device allocation";
  }
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

const char* fill(void* to, int byte, size_t bytes, void* stream) {
  if (!device().memory.in_one_allocation(to, bytes)) {
    return "invalid fill: it must lie in one device allocation";
  }
  return enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

const char* begin_capture(void* stream) {
  Stream& own = *static_cast<Stream*>(stream);
  own.captured = std::make_unique<Work>();
  own.capture_failed = false;
  return device().status();
}

const char* end_capture(void* stream, void** graph) {
  Stream& own = *static_cast<Stream*>(stream);
  std::unique_ptr<Work> captured = std::move(own.captured);
  if (own.capture_failed) return "the capture was invalidated";
  *graph = captured.release();
  return nullptr;
}

const char* launch_graph(void* graph, void* stream) {
  for (const std::function<void()>& work : *static_cast<const Work*>(graph)) enqueue(stream, work);
  return device().status();
}

// A simulated stream starts only when it is waited for, so the time to enqueue is never measured
// and `delay` has nothing to do.
const moe_timer kTimer{
    .struct_size = sizeof(moe_timer),
    .mark =
        [](int which, void* stream) {
          return enqueue(stream,
                         [=] { device().marks.at(which) = std::chrono::steady_clock::now(); });
        },
    .elapsed =
        [](double* seconds) {
          const auto& marks = device().marks;
          *seconds =
              std::chrono::duration<double>(marks[MOE_MARK_STOP] - marks[MOE_MARK_START]).count();
          return device().status();
        },
    .delay = [](double, void*) { return device().status(); },
    .launch_empty = [](void* stream) { return enqueue_kernel(stream, {}, [] {}); },
    .copy_on_device =
        [](void* to, const void* from, size_t bytes, void* stream) {
          return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
        },
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .release_graph = [](void* graph) { delete static_cast<Work*>(graph); },
    .is_throttled = nullptr,
    .count_work =
        [](int64_t* launches, int64_t* warp_collectives) {
          *launches = work_done.launches;
          *warp_collectives = work_done.warp_collectives;
        },
};

}  // namespace

const moe_runtime& runtime() {
  static const moe_runtime table{
      .struct_size = sizeof(moe_runtime),
      .simulated = 1,
      .open = open_device,
      .allocate = [](size_t bytes) { return device().memory.allocate(bytes); },
      .release = release,
      .copy_to_device = [](void* to, const void* from, size_t bytes,
                           void* stream) { return copy(to, from, bytes, stream, true); },
      .copy_to_host = [](void* to, const void* from, size_t bytes,
                         void* stream) { return copy(to, from, bytes, stream, false); },
      .fill = fill,
      .synchronize = synchronize,
      .set_forbidden = [](void* memory, size_t bytes,
                          int forbidden) { set_forbidden(memory, bytes, forbidden != 0); },
      .is_busy = [](void* stream) { return stream_of(stream)->pending.empty() ? 0 : 1; },
      .timer = &kTimer,
      .get_uuid = nullptr,
      .free_memory = nullptr,
      // No simulated stream runs until it is waited for, so holding one takes nothing more.
      .hold_default_stream = [](int) { return synchronize(nullptr); },
  };
  return table;
}

const char* enqueue_kernel(void* stream, const LaunchShape& shape, std::function<void()> kernel) {
  if (const char* error = check_shape(shape)) return error;
  return enqueue(stream, [shape, body = std::move(kernel)] {
    // Seeded anew at each launch, so that a case runs alike whatever ran before it.
    device().error = run_grid(shape, Schedule(device().order, device().seed), body);
  });
}

}  // namespace moe::sim
