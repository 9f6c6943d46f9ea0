#include "harness/core/dtype.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "harness/core/errors.hpp"
#include "harness/core/text.hpp"

namespace moe {
namespace {

// Calls `action` with a value of the C++ type that stores `dtype`.
template <class Action>
auto with_storage(DType dtype, Action action) {
  switch (dtype) {
    case DType::kF64:
      return action(double{});
    case DType::kF32:
      return action(float{});
    case DType::kF16:
      return action(Eigen::half{});
    case DType::kBF16:
      return action(Eigen::bfloat16{});
    case DType::kI64:
      return action(int64_t{});
    case DType::kI32:
      return action(int32_t{});
    case DType::kI16:
      return action(int16_t{});
    case DType::kI8:
      return action(int8_t{});
    case DType::kU64:
      return action(uint64_t{});
    case DType::kU32:
      return action(uint32_t{});
    case DType::kU16:
      return action(uint16_t{});
    case DType::kU8:
    case DType::kBool:
      return action(uint8_t{});
    default:
      bad_input("{} values can be copied but not computed with", info(dtype).name);
  }
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

}  // namespace

bool belongs(DType dtype, DTypeClass wanted) {
  const bool integer = info(dtype).code == MOE_INT || info(dtype).code == MOE_UINT;
  switch (wanted) {
    case DTypeClass::kFloat:
      return info(dtype).code == MOE_FLOAT || dtype == DType::kBF16;
    case DTypeClass::kInteger:
      return integer;
    case DTypeClass::kFlag:
      return integer || dtype == DType::kBool;
    default:
      return true;
  }
}

std::string_view describe(DTypeClass wanted) {
  constexpr std::array<std::string_view, 4> kWords{"f64, f32, f16 or bf16", "an integer type",
                                                   "bool or an integer type", "any type"};
  return kWords[static_cast<size_t>(wanted)];
}

DType parse_dtype(std::string_view name) {
  std::vector<std::string> known;
  for (const NumberFormat& entry : kNumberFormats) {
    if (entry.file_name.empty()) continue;
    if (name == entry.name || name == entry.file_name) return entry.dtype;
    known.emplace_back(entry.file_name);
  }
  unknown_name("dtype", name, known);
}

moe_dtype to_plugin(DType dtype) {
  return {info(dtype).code, static_cast<uint8_t>(size_of(dtype) * 8), 1};
}

std::optional<DType> from_plugin(moe_dtype dtype) {
  for (const NumberFormat& entry : kNumberFormats) {
    if (entry.file_name.empty()) continue;
    if (dtype.code == entry.code && dtype.bits == entry.bits && dtype.lanes == 1) {
      return entry.dtype;
    }
  }
  return std::nullopt;
}

void decode(DType dtype, const std::byte* from, std::span<double> to) {
  with_storage(dtype, [&]<class T>(T) {
    double* values = to.data();
#pragma omp simd
    for (size_t i = 0; i < to.size(); ++i) {
      values[i] = static_cast<double>(load<T>(from + i * sizeof(T)));
    }
  });
}

void encode(DType dtype, std::span<const double> from, std::byte* to) {
  with_storage(dtype, [&]<class T>(T) {
    for (size_t i = 0; i < from.size(); ++i) {
      const auto value = static_cast<T>(from[i]);
      std::memcpy(to + i * sizeof(T), &value, sizeof(T));
    }
  });
}

int64_t decode_integer(DType dtype, const std::byte* from) {
  return with_storage(dtype, [&]<class T>(T) -> int64_t {
    if constexpr (std::is_same_v<T, uint64_t>) {
      return static_cast<int64_t>(std::min<T>(load<T>(from), std::numeric_limits<int64_t>::max()));
    } else if constexpr (std::is_integral_v<T>) {
      return load<T>(from);
    } else {
      throw std::logic_error("a float tensor was read as integers");
    }
  });
}

}  // namespace moe
