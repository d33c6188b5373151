#!/usr/bin/env bash
# usage: bundle.sh [ARCHIVE]
# Packs the GPU self-check with everything that it needs but the driver and the CUDA libraries.
set -euo pipefail

name=gemmsmith-gpu-check
largest=$((45 << 20))
root=$(readlink -f "$(dirname "$0")/../..")
archive=$(readlink -m "${1:-$name.tar.xz}")
bazel=${BAZEL:-bazel}

fail() { echo "gpu-bundle: error: $*" >&2 && exit 1; }
[[ $(uname -m) == x86_64 ]] || fail "the bundle is for x86-64, and must be made there"
[[ -w $(dirname "$archive") ]] || fail "cannot write to $(dirname "$archive")"

work=$(mktemp -d)
trap 'rm -rf "$work" "$archive.partial"' EXIT
bundle=$work/$name
mkdir -p "$bundle"/{bin,lib,models}

cd "$root"
"$bazel" build --show_result=0 //tools/gpu_check:gpu-check //tools:opt-tool
for program in bazel-bin/tools/gpu_check/gpu-check bazel-bin/tools/opt-tool; do
  strip -o "$bundle/bin/${program##*/}" "$program"
  install tools/gpu_check/launch.sh "$bundle/${program##*/}"
  ldd "$program" | grep -o '/[^ ]*' | xargs cp --dereference --target-directory="$bundle/lib"
done
# NVIDIA's libraries also ask for these parts of the C library, which must match the rest.
libc=$(ldd bazel-bin/tools/opt-tool | grep -o '/[^ ]*/libc\.so\.6')
cp --dereference "${libc%/*}"/lib{dl.so.2,pthread.so.0,rt.so.1,util.so.1} "$bundle/lib"

install tools/gpu_check/check.sh "$bundle/check"
cp tools/gpu_check/{peers,python_paths}.py docs/cuda.md LICENSE "$bundle"
cp tests/models/*.mlir tests/traps/*.mlir tests/compiler/codegen/gpu/*.mlir "$bundle/models"

# The two programs are nearly the same, which a dictionary that holds one of them can exploit.
tar --create --sort=name --directory="$work" "$name" |
  xz --lzma2=preset=3,dict=128MiB >"$archive.partial"
size=$(stat --format=%s "$archive.partial")
((size < largest)) || fail "the archive has $size bytes, and must stay under $largest"
mv "$archive.partial" "$archive"
echo "$archive: $((size >> 20)) MiB. On the GPU machine: tar xf ${archive##*/} && $name/check"
