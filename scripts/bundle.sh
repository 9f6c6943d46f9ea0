#!/usr/bin/env bash
# Makes one archive that runs on an x86-64 Linux machine with nothing but an NVIDIA driver.
# Usage: scripts/bundle.sh [ARCHIVE]   (default: build/moe-conform-bundle.tar.gz)
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

archive=${1:-$root/build/moe-conform-bundle.tar.gz}
most_bytes=$((40 * 1024 * 1024))

need_build_packages
build build moe-conform
if [[ $("$root/build/moe-conform" devices) == *"without the CUDA toolkit"* ]]; then
  say "The bundle needs the GPU kernels: install the CUDA toolkit, 12.0 or later, and try again."
  exit 3
fi

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
bundle=$staging/moe-conform-bundle
mkdir -p "$bundle"/{libexec,lib/system,licenses}

# Copies a library under the name that programs ask for, with its licence.
carry() {
  local folder=lib package
  case ${1##*/} in
    ld-linux* | libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so* | libresolv.so* | \
      libutil.so* | libz.so* | libgcc_s.so* | libstdc++.so*) folder=lib/system ;;
  esac
  cp -L "$1" "$bundle/$folder/"
  package=$(dpkg-query -S "*/$(basename "$(realpath "$1")")" 2>/dev/null | sed -n '1s/:.*//p') || true
  if [[ -f /usr/share/doc/$package/copyright ]]; then
    cp "/usr/share/doc/$package/copyright" "$bundle/licenses/$package"
  fi
}

program=$bundle/libexec/moe-conform
install -s "$root/build/moe-conform" "$program"
mapfile -t libraries < <(ldd "$program" | grep -o '/[^ ]*')
for library in "${libraries[@]}"; do
  carry "$library"
  # The driver and NCCL need these parts of glibc, and all parts must be of one version.
  if [[ $library == */libc.so.6 ]]; then
    for part in libdl.so.2 libpthread.so.0 librt.so.1 libresolv.so.2 libutil.so.1; do
      carry "${library%/*}/$part"
    done
  fi
done
# It loads only where the machine has the same MPI, and nothing else needs it.
if [[ -f $root/build/libmoe-conform-mpi.so ]]; then cp "$root/build/libmoe-conform-mpi.so" "$bundle/lib/"; fi
install "$root/scripts/bundle/launcher" "$bundle/moe-conform"
install "$root"/scripts/{nightly.sh,bundle/gpu-check.sh,bundle/peer-bench.py} "$bundle/"
tar -C "$root/scripts/bundle" --exclude __pycache__ -c peer_bench | tar -C "$bundle" -x
cp -r "$root/README.md" "$root/docs" "$root/include" "$root/results" "$bundle/"

tar -C "$staging" --owner=0 --group=0 -czf "$staging/archive" moe-conform-bundle
bytes=$(stat -c %s "$staging/archive")
if ((bytes >= most_bytes)); then
  say "The bundle has grown to $bytes bytes, past its limit of 40 MiB."
  exit 1
fi
mv "$staging/archive" "$archive"
echo "$archive ($((bytes / 1024)) KiB)"
