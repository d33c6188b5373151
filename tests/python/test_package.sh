#!/usr/bin/env bash
# Installs the package in fresh virtual environments, from a wheel and from the committed tree's git
# URL, and runs a copy of its tests away from the checkout.
# Usage: test_package.sh [wheel | git]...
set -euo pipefail

root=$(readlink -f "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
(($#)) || set -- wheel git

for source; do
  echo "installing from $source" >&2
  python3 -m venv "$scratch/$source"
  pip=("$scratch/$source/bin/pip" -q --disable-pip-version-check)
  if [[ $source == wheel ]]; then
    "${pip[@]}" wheel --no-deps --wheel-dir="$scratch/dist" "$root"
    package=("$scratch"/dist/gemmsmith-*.whl)
  else
    package=("git+file://$root")
  fi
  "${pip[@]}" install --no-compile "${package[@]}" pytest jax \
    -r "$root/build_defs/dev/requirements-frameworks.txt"

  cp "$root"/tests/python/*.py "$root/examples/encoder_decoder.mlir" "$scratch"
  rm "$scratch/test_generation_examples.py" # It needs the checkout.
  (
    cd "$scratch"
    PATH=$scratch/$source/bin:$PATH
    ldd "$source"/lib/*/site-packages/gemmsmith/{_native*.so,bin/*} >libraries.txt
    if grep -E '=> /(usr/)?lib.*(LLVM|MLIR|absl|protobuf)' libraries.txt; then
      echo "the package loads the libraries above from outside itself" >&2 && exit 1
    fi
    opt-tool encoder_decoder.mlir --autotune-log=log -o tuned.mlir --emit-executable=model.gsx
    run-tool model.gsx
    autotune-tool --help >/dev/null
    python -c 'import torch; assert "gemmsmith" in torch.compiler.list_backends()'
    python -m pytest -q test_*.py
  )
  rm -rf "${scratch:?}/$source"
done
