moe_sources(simulator_sources sim/*.cpp)
moe_unify(simulator_sources cpp)
add_library(moe_simulator STATIC ${simulator_sources})
target_link_libraries(moe_simulator PRIVATE Boost::context)
# Kernels say `#pragma unroll`, and use shared memory as several types.
set(options -Wno-unknown-pragmas -fno-strict-aliasing $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
target_compile_options(moe_simulator INTERFACE ${options})
set(MOE_SIMULATOR_OPTIONS "${options}" PARENT_SCOPE)
add_library(moe-conform::simulator ALIAS moe_simulator)

moe_sources(simulated_sources *.cu)
set(gpu_sources ${simulated_sources})
list(FILTER simulated_sources EXCLUDE REGEX "cuda_(runtime|timer)\\.cu$")
moe_unify(simulated_sources cpp)
add_library(moe_kernels_simulated STATIC ${simulated_sources})
target_link_libraries(moe_kernels_simulated PUBLIC moe_simulator)

function(moe_kernel_module name backend)
  add_library(${name} MODULE module.cpp)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_compile_definitions(${name} PRIVATE MOE_BACKEND=${backend})
  target_link_libraries(${name} PRIVATE moe_kernels_${backend})
endfunction()
moe_kernel_module(moe-conform-cuda-sim simulated)

if(MOE_HAVE_CUDA)
  moe_unify(gpu_sources cu)
  add_library(moe_kernels_gpu STATIC ${gpu_sources})
  # Local memory is slow, and a kernel that needs it has lost an array from its registers.
  target_compile_options(moe_kernels_gpu PRIVATE -lineinfo
                         -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
  moe_kernel_module(moe-conform-cuda gpu)
endif()
