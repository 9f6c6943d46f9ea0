#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "moe_conform/plugin.h"

namespace moe {

enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3,
  kF8E5M2,
  kI64,
  kI32,
  kI16,
  kI8,
  kU64,
  kU32,
  kU16,
  kU8,
  kBool,
  kF8E4M3FNUZ,
  kF8E5M2FNUZ,
  kF8E8M0,
  kC64
};

// What a contract accepts for a tensor.
enum class DTypeClass : uint8_t { kFloat, kInteger, kFlag, kAny };

struct DTypeInfo {
  DType dtype;
  std::string_view name;       // in case names and messages
  std::string_view file_name;  // in safetensors
  uint8_t code;                // in DLPack
  uint8_t bytes;
};

const DTypeInfo& info(DType dtype);
inline size_t size_of(DType dtype) { return info(dtype).bytes; }
bool belongs(DType dtype, DTypeClass wanted);
std::string_view describe(DTypeClass wanted);

// Takes either spelling; throws an input error for an unknown one.
DType parse_dtype(std::string_view name);

moe_dtype to_plugin(DType dtype);
std::optional<DType> from_plugin(moe_dtype dtype);

// 8-bit floats and complex numbers are only ever copied, so these throw on them.
void decode(DType dtype, const std::byte* from, std::span<double> to);
void encode(DType dtype, std::span<const double> from, std::byte* to);

// Exact for every integer dtype; a u64 past the range of int64 saturates.
int64_t decode_integer(DType dtype, const std::byte* from);

}  // namespace moe
