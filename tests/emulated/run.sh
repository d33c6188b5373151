#!/usr/bin/env bash
# usage: run.sh [arm64 | avx512] [PYTEST ARGUMENT...]
# Runs the code for processors that this machine may not be. ./dev emulate has built its tools.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/../.."
which=(arm64 avx512)
if [[ ${1:-} == arm64 || ${1:-} == avx512 ]]; then which=("$1") && shift; fi
status=0

if [[ ${which[0]} == arm64 ]]; then
  prefix=$GEMMSMITH_DEV_CACHE/arm64
  tests/emulated/arm64_prefix.sh "$prefix"
  export QEMU_LD_PREFIX=$prefix/sysroot ARM64_TOOLS=$PWD/.cache/arm64/bazel-bin/tools
  for_arm64() {
    GEMMSMITH_TOOLCHAIN=$prefix "$BAZEL" "$@" --platform_suffix=arm64 --show_result=0 \
      --symlink_prefix=.cache/arm64/bazel-
  }
  for_arm64 build //tools:opt-tool //tools:run-tool
  # The first lacks the dot-product instructions. qemu itself fails on threads after a fork.
  for processor in cortex-a72 neoverse-n1; do
    for_arm64 test --run_under="qemu-aarch64 -cpu $processor" --test_env=QEMU_LD_PREFIX \
      --test_filter='-*Fork*' --test_timeout=1800 --keep_going //tests/runtime:all \
      //tests/runtime/cpu/... //tests/compiler/backends/cpu:routines_test || status=1
  done
fi

files=("${which[@]/#/tests/emulated/test_}")
python -m pytest "${files[@]/%/.py}" "$@" || status=1
exit "$status"
