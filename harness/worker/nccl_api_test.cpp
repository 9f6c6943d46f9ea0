#include "harness/worker/nccl_api.hpp"

#include <gtest/gtest.h>

#ifdef MOE_HAVE_NCCL_HEADER
#include <nccl.h>

namespace moe::nccl {
namespace {

TEST(NcclApi, AgreesWithTheRealHeader) {
  const ncclConfig_t real = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(Config().magic, real.magic);
  EXPECT_EQ(Config().cluster_size, real.cgaClusterSize);
  EXPECT_EQ(offsetof(Config, version), offsetof(ncclConfig_t, version));
  EXPECT_EQ(offsetof(Config, blocking), offsetof(ncclConfig_t, blocking));
  EXPECT_EQ(sizeof(UniqueId), sizeof(ncclUniqueId));
  EXPECT_EQ(kInProgress, ncclInProgress);
  EXPECT_EQ(kConfigVersion, NCCL_VERSION(2, 14, 0));
  EXPECT_EQ((std::array<int, 4>{MOE_SUM, MOE_PRODUCT, MOE_MAX, MOE_MIN}),
            (std::array<int, 4>{ncclSum, ncclProd, ncclMax, ncclMin}));
  const std::array<std::pair<int, DType>, 10> types{{{ncclInt8, DType::kI8},
                                                     {ncclUint8, DType::kU8},
                                                     {ncclInt32, DType::kI32},
                                                     {ncclUint32, DType::kU32},
                                                     {ncclInt64, DType::kI64},
                                                     {ncclUint64, DType::kU64},
                                                     {ncclFloat16, DType::kF16},
                                                     {ncclFloat32, DType::kF32},
                                                     {ncclFloat64, DType::kF64},
                                                     {ncclBfloat16, DType::kBF16}}};
  for (const auto& [code, dtype] : types) EXPECT_EQ(kDataTypes.at(code), dtype);
}

}  // namespace
}  // namespace moe::nccl
#endif
