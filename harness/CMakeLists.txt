set(version_source ${CMAKE_CURRENT_BINARY_DIR}/version.cpp)
add_custom_target(moe_version BYPRODUCTS ${version_source} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${version_source} -P ${PROJECT_SOURCE_DIR}/cmake/write_version.cmake)

moe_sources(sources *.cpp)
moe_unify(sources cpp)
add_library(moe_harness STATIC ${sources} ${version_source})
add_dependencies(moe_harness moe_version)
target_include_directories(moe_harness SYSTEM PRIVATE ${MOE_RANDOM123_INCLUDE})
target_link_libraries(moe_harness
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11 Eigen3::Eigen Threads::Threads ${MOE_XXHASH} ${CMAKE_DL_LIBS})
