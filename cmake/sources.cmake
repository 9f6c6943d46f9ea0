# The files that match the globs, at any depth, without tests.
function(moe_sources variable)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  list(FILTER found EXCLUDE REGEX "_test\\.cpp$")
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# Replaces the sources in `variable` by one translation unit a folder, or with WHOLE by one. Most of a file's time in the
# compiler and in clang-tidy goes to library headers, so this is what keeps a cold CI run short.
# Names that are private to a file must therefore differ within a folder. It also lets the host
# compiler build a .cu file. Clang's analyzer follows the includes of a file named UnifiedSource*.
function(moe_unify variable extension)
  set(units "")
  foreach(source ${${variable}})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    cmake_path(GET path PARENT_PATH folder)
    if("WHOLE" IN_LIST ARGN)
      string(REGEX REPLACE "/.*" "" folder ${folder})
    endif()
    string(MAKE_C_IDENTIFIER ${folder} unit)
    list(APPEND units ${unit})
    string(APPEND text_of_${unit} "#include \"${path}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  list(REMOVE_DUPLICATES units)
  set(files "")
  foreach(unit ${units})
    set(file ${CMAKE_CURRENT_BINARY_DIR}/${variable}.units/UnifiedSource_${unit}.${extension})
    file(CONFIGURE OUTPUT ${file} CONTENT "${text_of_${unit}}")
    list(APPEND files ${file})
  endforeach()
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
