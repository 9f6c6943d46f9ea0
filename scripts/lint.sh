#!/usr/bin/env bash
# Checks formatting and runs the linters. With --fix, reformats instead.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

need_build_packages
need_packages clang-format-19 clang-tidy-19 shellcheck
need_venv
mapfile -t sources < <(find main.cpp include formats harness reference suites kernels python tests benchmarks examples \
  -regex '.*\.\(c\|h\|cpp\|hpp\|cu\|cuh\)')

if [[ ${1:-} == --fix ]]; then
  clang-format-19 -i "${sources[@]}"
  exec "$venv/bin/ruff" format -q .
fi

clang-format-19 --dry-run --Werror "${sources[@]}"
"$venv/bin/ruff" format -q --check .
"$venv/bin/ruff" check -q .
"$venv/bin/mypy"
shellcheck -x .ci/run scripts/*.sh scripts/bundle/{launcher,*.sh}
if need_conda_tools; then
  "$conda/bin/actionlint" .github/workflows/*.yml
else
  say "There is no micromamba to install actionlint with, so the workflow is not checked."
fi

# Kernels are linted as the simulator builds them.
build build all
need_wheel
find build/{harness,reference,suites,kernels,tests} -path '*.units/*.cpp' -print0 |
  cat - <(printf '%s\0' main.cpp benchmarks/*.cpp examples/*.c harness/mpi/mpi_module.cpp \
    kernels/module.cpp tests/nccl_stand_in/nccl.cpp tests/machine/*.cpp) |
  xargs -0 -n 1 -P "$(nproc)" clang-tidy-19 -p build --quiet --config-file=.clang-tidy
clang-tidy-19 -p build-wheel --quiet --config-file=.clang-tidy build-wheel/python/sources.units/*.cpp
say "Lint passed."
