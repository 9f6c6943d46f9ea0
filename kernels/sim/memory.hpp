#pragma once

#include <cstddef>
#include <map>

namespace moe::sim {

// Simulated device memory. It is unreadable except while a stream runs, so host code that
// dereferences a device pointer faults, as it would with a GPU.
class DeviceMemory {
 public:
  DeviceMemory();
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  void* allocate(size_t bytes);  // nullptr when there is no room
  void release(void* memory);

  bool owns(const void* address) const;
  bool in_one_allocation(const void* address, size_t bytes) const;

  void set_accessible(bool accessible);

 private:
  size_t used() const;

  std::byte* base_ = nullptr;
  size_t capacity_;
  std::map<const std::byte*, size_t> allocations_;
};

}  // namespace moe::sim
