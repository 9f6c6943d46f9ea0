moe_sources(simulator_sources sim/*.cpp)
moe_unify(simulator_sources cpp)
add_library(moe_simulator STATIC ${simulator_sources})
target_link_libraries(moe_simulator PRIVATE Boost::context)
# Kernels say `#pragma unroll`, and use shared memory as several types.
target_compile_options(moe_simulator INTERFACE -Wno-unknown-pragmas -fno-strict-aliasing
                                               $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

moe_sources(simulated_sources *.cu)
set(gpu_sources ${simulated_sources})
list(FILTER simulated_sources EXCLUDE REGEX "cuda_runtime\\.cu$")
moe_unify(simulated_sources cpp)
add_library(moe_kernels_simulated STATIC ${simulated_sources})
target_link_libraries(moe_kernels_simulated PUBLIC moe_simulator)

if(MOE_HAVE_CUDA)
  moe_unify(gpu_sources cu)
  add_library(moe_kernels_gpu STATIC ${gpu_sources})
  target_compile_options(moe_kernels_gpu PRIVATE -lineinfo)
endif()
