#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/protocol/task.hpp"
#include "moe_conform/plugin.h"

namespace moe {

// Ends a step of a task with this outcome.
struct StepError : std::runtime_error {
  explicit StepError(Outcome given) : std::runtime_error(given.reason), outcome(std::move(given)) {}

  Outcome outcome;
};

// After a device error every later call would fail too. As a crash, it gets the worker replaced.
inline void check_device(const char* error) {
  if (error != nullptr) throw StepError({Status::kCrash, std::string("device error: ") + error});
}

// Plain memory, for host plug-ins.
const moe_runtime& host_runtime();

// An open runtime and its stream. `fill` and the `start_` calls do not wait.
class Device {
 public:
  // Throws a machine error if the runtime cannot be opened.
  Device(const moe_runtime& runtime, const moe_runtime_options& options);

  const moe_runtime& runtime() const { return runtime_; }
  const moe_device_info& info() const { return info_; }
  GpuInfo as_gpu() const;
  std::vector<std::string> uuids() const;  // of every visible GPU. Throws a machine error
  std::optional<uint64_t> free_memory() const;
  int ordinal() const { return ordinal_; }
  void* stream() const { return stream_; }

  void start_upload(void* to, std::span<const std::byte> from) const;
  void start_download(std::span<std::byte> to, const void* from) const;
  void upload(void* to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, const void* from) const;
  void fill(void* to, std::byte value, size_t bytes) const;
  void synchronize() const;

 private:
  const moe_runtime& runtime_;
  moe_device_info info_{};
  int ordinal_ = 0;
  void* stream_ = nullptr;
};

// Fills guard zones and the gaps of a strided input. It reads as a large finite number in every
// float type, so a stray read wins any top-k instead of hiding as a NaN would.
inline constexpr std::byte kGuardByte{0x7B};

// Device memory between two guard zones.
class GuardedBuffer {
 public:
  // Throws a machine error when memory is short.
  GuardedBuffer(const Device& device, std::string label, size_t bytes, bool guards);
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer();

  std::byte* data() const { return base_ + guard_bytes_; }
  size_t size() const { return bytes_; }
  const std::string& label() const { return label_; }

  // Call `arm` before the implementation runs, so that a runtime that can trap any access to the
  // guard zones does, and `check_guards` after it.
  void arm() const { set_forbidden(true); }
  void check_guards(Verdict& verdict) const;

 private:
  void set_forbidden(bool forbidden) const;

  const Device& device_;
  std::string label_;
  size_t bytes_;
  size_t guard_bytes_;
  std::byte* base_;
};

}  // namespace moe
