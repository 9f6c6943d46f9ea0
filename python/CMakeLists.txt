find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

moe_sources(sources native/*.cpp)
moe_unify(sources cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_link_libraries(_core PRIVATE moe_suites)
# Frameworks in the same process have their own copies of Eigen and fmt.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
# A RUNPATH would hide the interpreter's own path. In a conda environment the system's libstdc++
# would then load first, and be too old for PyTorch.
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/${MOE_PRIVATE_LIBRARIES}")
install(TARGETS _core LIBRARY DESTINATION .)
