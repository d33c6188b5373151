# shellcheck shell=bash disable=SC2034
# The toolchain from conda-forge, which needs no root and builds for glibc 2.28.

CONDA_FORGE=$GEMMSMITH_DEV_CACHE/conda-forge
CONDA_PLATFORM=linux-$(uname -m | sed s/x86_//)

# Abseil, protobuf and Bazel are of Debian 12's versions. Later builds of protobuf 3.21 need a newer
# C++ library than systems with glibc 2.28 have.
CONDA_SHIPPED=(libabseil-static=20220623 libprotobuf=3.21.9 llvmdev=22.1.0 nlohmann_json xxhash zstd)
CONDA_TOOLCHAIN=(
  "${CONDA_SHIPPED[@]}" clang-tools=22.1.0 clangdev=22.1.0 clangxx=22.1.0 cmake compiler-rt=22.1.0
  gmock gtest libopenblas lit lld=22.1.0 make opencl-headers patchelf pkg-config python=3.11
  shellcheck xz zlib
  "libgcc-devel_$CONDA_PLATFORM=14" "libstdcxx-devel_$CONDA_PLATFORM=14"
  "sysroot_$CONDA_PLATFORM=2.28"
)
# Only its archives are linked, so it is unpacked without the shared library that it depends on.
CONDA_MLIR=mlir=22.1.0

has_micromamba() { command -v "${MAMBA_EXE:-micromamba}" >/dev/null; }

micromamba_() {
  has_micromamba || die "the toolchain comes from conda-forge, with micromamba. Put that program" \
    "on the PATH (see https://mamba.readthedocs.io), or name a prefix in GEMMSMITH_TOOLCHAIN"
  MAMBA_ROOT_PREFIX=$CONDA_FORGE/packages "${MAMBA_EXE:-micromamba}" "$@" --override-channels \
    --channel=conda-forge </dev/null
}

# usage: conda_environment NAME FINISH PACKAGE...
# Makes $CONDA_FORGE/NAME unless it is whole and has these packages. FINISH then runs on it.
conda_environment() {
  local prefix=$CONDA_FORGE/$1 wanted="${*:3}"
  if cmp -s - "$prefix/packages.txt" <<<"$wanted"; then return; fi
  note "installing $wanted from conda-forge in $prefix"
  rm -rf "$prefix"
  micromamba_ create --quiet --yes --prefix="$prefix" "${@:3}" >&2 ||
    die "that failed; micromamba's message is above"
  "$2" "$prefix"
  echo "$wanted" >"$prefix/packages.txt"
}

finish_toolchain() {
  local package url
  url=$(micromamba_ repoquery search --json "$CONDA_MLIR" |
    "$1/bin/python" -c 'import json, sys; print(json.load(sys.stdin)["result"]["pkgs"][0]["url"])')
  micromamba_ install --quiet --yes --prefix="$1" "$url" >&2
  mkdir -p "$1/share/licences"
  for package in "${CONDA_SHIPPED[@]%=*}" mlir; do
    "$1/bin/python" -c 'import json, shutil, sys
unpacked = json.load(open(sys.argv[1]))["extracted_package_dir"]
shutil.copytree(unpacked + "/info/licenses", sys.argv[2])' \
      "$1/conda-meta/$package"-[0-9]*.json "$1/share/licences/$package"
  done
}

# It has a Java of its own. Only the package's unpacked copy of its helpers finds their libraries.
finish_bazel() {
  # Bazel takes a file that is not dated far ahead for one that has been tampered with.
  find "$1/share/bazel/install" -type f -exec touch --date='+50 years' {} +
  printf '#!/usr/bin/env bash\nexec %q --server_javabase=%q --install_base=%q "$@"\n' \
    "$1/bin/bazel-real" "$1" "$1"/share/bazel/install/* >"$1/bazel"
  chmod +x "$1/bazel"
}

use_conda_forge() {
  conda_environment toolchain finish_toolchain "${CONDA_TOOLCHAIN[@]}"
  conda_environment bazel finish_bazel bazel=4.2.2
  GEMMSMITH_TOOLCHAIN=$CONDA_FORGE/toolchain
  BAZEL=${BAZEL:-$CONDA_FORGE/bazel/bazel}
}
