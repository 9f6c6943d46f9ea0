moe_sources(sources *.cpp)
moe_unify(sources cpp WHOLE)
add_library(moe_reference STATIC ${sources})
target_link_libraries(moe_reference PUBLIC Eigen3::Eigen)
# No input is generated here, so its last bits may differ between CPUs.
target_compile_options(moe_reference PRIVATE -fopenmp-simd -fno-trapping-math -ffp-contract=fast)
