#!/usr/bin/env bash
# Installs what is missing, builds build/moe-conform, and runs it with these arguments.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_build_packages
build build moe-conform
exec "$(realpath --relative-base=. "$root/build/moe-conform")" "$@"
