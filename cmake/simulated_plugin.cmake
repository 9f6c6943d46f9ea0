# moe_conform_add_simulated_plugin(TARGET SOURCE...)
# A plug-in whose .cu files the C++ compiler builds, to run in the simulator.
function(moe_conform_add_simulated_plugin target)
  set(sources "")
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    # Through a .cpp file, so that another target can still give the same file to nvcc.
    if(source MATCHES "([^/]*)\\.cu$")
      list(LENGTH sources number)
      set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/${target}.units/${number}_${CMAKE_MATCH_1}.cpp")
      file(CONFIGURE OUTPUT "${wrapper}" @ONLY CONTENT
           "#include \"@source@\"  // NOLINT(bugprone-suspicious-include)\n")
      set(source "${wrapper}")
    endif()
    list(APPEND sources "${source}")
  endforeach()
  add_library(${target} MODULE ${sources})
  target_link_libraries(${target} PRIVATE moe-conform::simulator)
endfunction()
