#!/usr/bin/env bash
# usage: test_package.sh [wheel | abi3 | git | glibc]...
# Installs the package as users do, and tests it away from the checkout:
#   wheel  the wheel for Python 3.11
#   abi3   the other wheel, in a later Python than the one that built it
#   git    from the committed tree's git URL
#   glibc  the wheel and the C libraries, in a root that has glibc 2.28 and GCC 8's libraries
set -euo pipefail

root=$(readlink -f "$(dirname "$0")/../..")
# shellcheck source=build_defs/dev/setup.sh
source "$root/build_defs/dev/setup.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
(($#)) || set -- wheel abi3 glibc git
[[ $* == git ]] || GEMMSMITH_TOOLCHAIN=conda-forge "$root/dev" wheel "$scratch/dist"

# usage: run_tests PYTHON PACKAGE
run_tests() (
  "$1" -m venv "$scratch/venv"
  PATH=$scratch/venv/bin:$PATH
  pip install -q --disable-pip-version-check --no-compile "$2" pytest jax \
    -r "$root/build_defs/dev/requirements-frameworks.txt"
  cp -r "$root"/tests/python/{*.py,samples} "$root/examples/encoder_decoder.mlir" "$scratch"
  cd "$scratch"
  rm test_benchmarks.py test_generation_examples.py test_manual.py # These need the checkout.
  ldd venv/lib/*/site-packages/gemmsmith/{_native*.so,bin/*} >libraries.txt
  if grep -E 'LLVM|MLIR|absl|protobuf|zstd|conda-forge' libraries.txt | grep -v "=> $scratch/"; then
    die "the package loads the libraries above from outside itself"
  fi
  opt-tool encoder_decoder.mlir --autotune-log=log -o tuned.mlir --emit-executable=model.gsx
  run-tool model.gsx
  autotune-tool --help >/dev/null
  python -c 'import torch; assert "gemmsmith" in torch.compiler.list_backends()'
  python -m pytest -q test_*.py
  rm -rf venv
)

run_on_old_glibc() {
  local old=$scratch/old python=$CONDA_FORGE/python3.12
  conda_environment gcc8 true libgcc-ng=8 libstdcxx-ng=8 zlib=1.2.11
  cp -a "$CONDA_FORGE"/toolchain/*/sysroot "$old"
  cp -a "$CONDA_FORGE"/gcc8/lib/lib{gcc_s,stdc++,z}.so* "$old/lib64"
  mkdir -p "$old"{"$CONDA_FORGE",/dev,/proc,/tmp}
  cp -a "$python" "$old$python"
  cp "$root/examples/encoder_decoder.mlir" "$old"
  GEMMSMITH_TOOLCHAIN=conda-forge "$root/dev" install "$old/opt"
  "$python/bin/pip" download -q --only-binary=:all: --dest="$old/wheels" "$scratch"/dist/*abi3*.whl \
    --platform={manylinux_2_28,manylinux_2_27,manylinux2014}_"$(uname -m)"
  "$CONDA_FORGE/toolchain/bin/clang" "$root/examples/embed/run_layer.c" -I"$old/opt/include" \
    -L"$old/opt/lib" -lgemmsmith_runtime -Wl,-rpath,/opt/lib -o "$old/run_layer"
  cp "$root/examples/embed/layer.mlir" "$old"

  inside() {
    # shellcheck disable=SC2016
    unshare --map-root-user --mount sh -c \
      'mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && exec chroot "$0" "$@"' "$old" "$@"
  }
  inside "$python/bin/python" -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
  inside "$python/bin/python" -m pip install -q --no-index --find-links=/wheels gemmsmith
  inside "$python/bin/python" "$python/bin/opt-tool" --autotune-level=4 encoder_decoder.mlir --run --verify
  inside "$python/bin/python" -c 'import gemmsmith
assert gemmsmith.compile("encoder_decoder.mlir").stats["candidates_timed"] > 0'
  inside /opt/bin/opt-tool layer.mlir --weight-args=w --emit-executable=layer.gsx -o tuned.mlir
  inside /opt/bin/run-tool layer.gsx
  [[ $(inside /run_layer layer.gsx) == "14 1 32 0" ]]
}

for source; do
  note "testing $source"
  case $source in
    wheel) run_tests "$CONDA_FORGE/toolchain/bin/python" "$scratch"/dist/*cp311*.whl ;;
    abi3)
      conda_environment python3.13 true python=3.13
      run_tests "$CONDA_FORGE/python3.13/bin/python" "$scratch"/dist/*abi3*.whl
      ;;
    git) run_tests python3 "git+file://$root" ;;
    glibc) run_on_old_glibc ;;
    *) die "usage: ./dev test-package [wheel | abi3 | git | glibc]..." ;;
  esac
done
