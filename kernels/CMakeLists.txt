moe_sources(simulator_sources sim/*.cpp)
add_library(moe_simulator STATIC ${simulator_sources})
target_link_libraries(moe_simulator PRIVATE Boost::context)
target_compile_options(moe_simulator INTERFACE -Wno-unknown-pragmas -fno-strict-aliasing)
# clang warns of the loops that it cannot unroll as nvcc would.
target_compile_options(moe_simulator INTERFACE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)

moe_sources(kernel_sources *.cu)

if(MOE_HAVE_CUDA)
  add_library(moe_kernels_gpu STATIC ${kernel_sources})
  target_compile_options(moe_kernels_gpu PRIVATE -lineinfo)
endif()

# A source file has one language in a folder, so the host compiler gets each through a stub.
list(FILTER kernel_sources EXCLUDE REGEX "cuda_runtime\\.cu$")
foreach(source ${kernel_sources})
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
  set(stub ${CMAKE_CURRENT_BINARY_DIR}/simulated/${name}.cpp)
  file(CONFIGURE OUTPUT ${stub} CONTENT "#include \"kernels/${name}\"\n")
  list(APPEND stubs ${stub})
endforeach()
add_library(moe_kernels_simulated STATIC ${stubs})
target_link_libraries(moe_kernels_simulated PUBLIC moe_simulator)
