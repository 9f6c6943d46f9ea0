#pragma once

#include <string_view>
#include <vector>

#include "harness/grids/grid_case.hpp"

namespace moe {

// Each level includes those before it.
enum class Level : uint8_t { kQuick, kFull, kNightly };

Level parse_level(std::string_view name);

// Benchmark families belong to no level. Small ones suit a CPU, and large ones a GPU.
inline constexpr std::array<const char*, 2> kBenchSizes{"small", "large"};

inline constexpr size_t kMaxGridBytes = size_t{4} << 20U;
inline constexpr size_t kMaxGridCases = 200'000;
inline constexpr size_t kMaxPairOptions = 1000;

// The cases of a grid (docs/grids.md) up to `level`, each once. Names, values and sizes are
// checked at every level, so that a typo shows before the nightly run.
// Benchmark families of the sizes named come too, with their cases marked as timed.
std::vector<GridCase> expand_grid(const Catalog& catalog, std::string_view json, Level level,
                                  const std::vector<std::string>& bench_sizes = {});

}  // namespace moe
