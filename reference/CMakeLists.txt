moe_sources(sources *.cpp)
moe_unify(sources cpp)
add_library(moe_reference STATIC ${sources})
target_link_libraries(moe_reference PUBLIC Eigen3::Eigen)
