// The part of NCCL's stable ABI that is used, so that neither its header nor the library is needed
// to build. A test compares it with nccl.h where that is installed.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

#include "harness/core/dtype.hpp"

namespace moe::nccl {

inline constexpr int kSuccess = 0;
inline constexpr int kInProgress = 7;
inline constexpr int kConfigVersion = 21400;
inline constexpr int kSharedGpuVersion = 23000;

struct UniqueId {
  std::array<std::byte, 128> bytes;
};

// ncclConfig_t as of 2.14. Later versions fill in their other fields by `size` and `version`.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kConfigVersion;
  int blocking = 0;            // a stalled blocking call could not be aborted
  int cluster_size = INT_MIN;  // "undefined"; it would otherwise be padding
};

// ncclDataType_t is the position here.
inline constexpr std::array kDataTypes{DType::kI8,  DType::kU8,  DType::kI32, DType::kU32,
                                       DType::kI64, DType::kU64, DType::kF16, DType::kF32,
                                       DType::kF64, DType::kBF16};

struct Api {
  int (*get_unique_id)(UniqueId*);
  int (*init_rank)(void** comm, int ranks, UniqueId, int rank, Config*);
  int (*async_error)(void* comm, int* state);
  int (*send)(const void*, size_t, int type, int peer, void* comm, void* stream);
  int (*receive)(void*, size_t, int type, int peer, void* comm, void* stream);
  int (*all_reduce)(const void*, void*, size_t, int type, int reduction, void* comm, void* stream);
  int (*group_start)();
  int (*group_end)();
  int (*abort)(void* comm);
  int (*finalize)(void* comm);
  int (*destroy)(void* comm);
  const char* (*error_text)(int);
  const char* (*last_error)(void* comm);
};

}  // namespace moe::nccl
