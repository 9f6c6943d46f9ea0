#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

need_build_packages
need_venv
build build all
build/tests/unit_tests --gtest_brief=1

say "Under AddressSanitizer and UndefinedBehaviorSanitizer:"
build build/sanitize all -DMOE_SANITIZE=ON -DMOE_CUDA=OFF -DMOE_MPI=OFF
build/sanitize/tests/unit_tests --gtest_brief=1
build/sanitize/moe-conform --impl cuda-sim | grep -v '^pass '

"$venv/bin/python" -m pytest -q "$@"
