#!/usr/bin/env bash
# Installs the package, moves it, and builds the example against it as a user would.
set -euxo pipefail

built=$PWD
example=$PWD/examples/embed
api/install.sh "$TEST_TMPDIR/first" .
cd "$TEST_TMPDIR"
mv first prefix
expected="14 1 32 0"

cmake -S "$example" -B build -DCMAKE_PREFIX_PATH="$PWD/prefix" \
  -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
  -DCMAKE_CXX_FLAGS="-Wall -Wextra -Wshadow -Werror -pedantic -fno-exceptions"
cmake --build build
test "$(build/compile_layer "$example/layer.mlir" saved.gsx)" = "$expected"
test "$(build/run_layer saved.gsx)" = "$expected"

prefix/bin/opt-tool --weight-args=w --emit-executable=emitted.gsx "$example/layer.mlir" >/dev/null
read -ra flags < <(PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig \
  pkg-config --cflags --libs gemmsmith_runtime)
clang -std=c99 -Wall -Wextra -Werror -pedantic "$example/run_layer.c" "${flags[@]}" -o run_layer
test "$(./run_layer emitted.gsx)" = "$expected"

# One process may hold both libraries.
test "$(LD_PRELOAD=$PWD/prefix/lib/libgemmsmith_runtime.so \
  build/compile_layer "$example/layer.mlir" both.gsx)" = "$expected"

for file in api/libgemmsmith_runtime.so.1 tools/run-tool; do
  nm "$built/$file" >contents
  test "$(grep -c -E '_ZN4llvm|_ZN4mlir' contents)" = 0
done

# What a system may lack comes from the prefix.
ldd prefix/bin/* prefix/lib/*.so | grep -E 'LLVM|MLIR|absl|protobuf|zstd' >loaded
test "$(grep -c -v "=> $PWD/prefix/" loaded)" = 0

# A program may replace new and delete.
test "$(nm -D --undefined-only prefix/lib/libgemmsmith{,_runtime}.so | grep -c -w -E '_Znwm|_ZdlPvm')" = 4

# Reflection would register the runtime's protos after all.
test "$(nm -DC prefix/lib/libgemmsmith_runtime.so | grep -c -E 'NameOfEnum|NamedEnum|DebugString')" = 0

# The libraries export what the header declares, and nothing else.
grep -o -P '\bgemmsmith_\w+(?=\()' prefix/include/gemmsmith/c_api.h | sort -u >declared
exports() { nm -D --defined-only --just-symbols "$1" | sed -n 's/@@GEMMSMITH_1$//; /^GEMM/!p' | sort; }
diff declared <(exports prefix/lib/libgemmsmith.so)
diff <(grep -v _compilation_ declared) <(exports prefix/lib/libgemmsmith_runtime.so)
