#!/usr/bin/env bash
# Compares the stand-in's constants and exported names with the installed CUDA toolkit's.
set -euo pipefail

here=tests/cuda_stand_in
nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
toolkit=${CUDA_HOME:-$(dirname "$(dirname "$(readlink -m "$nvcc")")")}
if [[ ! -f $toolkit/include/cusolverDn.h || ! -f $toolkit/lib64/libcublas.so.13 ]]; then
  echo "Skipped: there is no CUDA 13 toolkit in $toolkit."
  echo '<testsuites><testsuite><testcase name="toolkit"><skipped/></testcase></testsuite></testsuites>' \
    >"$XML_OUTPUT_FILE"
  exit 0
fi

exports() { nm --dynamic --defined-only --just-symbols "$1" | sed 's/@.*//' | grep '^cu' | sort -u; }

source=$TEST_TMPDIR/check.cc
{
  printf '#include <%s>\n' cuda.h cublasLt.h cusolverDn.h
  sed -nE 's/^ +(CU\w+) = (-?[0-9]+),$/static_assert(\1 == \2);/p' $here/abi.h
  echo 'static_assert(sizeof(cublasLtMatmulAlgo_t) == 64);'
  echo 'static_assert(sizeof(cublasLtMatmulHeuristicResult_t) == 96);'
  # The toolkit has no driver, so its names are checked against the header.
  exports $here/lib/libcuda.so.1 | sed 's/.*/static_assert(sizeof(\&&) != 0);/'
} >"$source"
(($(grep -c ' == ' "$source") == $(grep -c ' = .*,$' $here/abi.h) + 2))
clang -std=c++17 -fsyntax-only -isystem "$toolkit/include" "$source"

for library in libcublas.so.13 libcublasLt.so.13 libcusolver.so.12; do
  ours=$(exports "$here/lib/$library")
  if comm -23 <(echo "$ours") <(exports "$toolkit/lib64/$library") | grep .; then
    echo "The real $library does not export the names above."
    exit 1
  fi
done
