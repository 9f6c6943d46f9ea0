# Runs at every build, and touches OUTPUT only when the commit changed.
set(COMMIT unknown)
if(EXISTS "${SOURCE_DIR}/.git")
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
                  WORKING_DIRECTORY "${SOURCE_DIR}" OUTPUT_VARIABLE described
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(described)
    set(COMMIT "${described}")
  endif()
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY CONTENT [[
#include "harness/cli/version.hpp"
const char* const moe::kVersion = "@VERSION@";
const char* const moe::kCommit = "@COMMIT@";
]])
