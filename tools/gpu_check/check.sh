#!/usr/bin/env bash
# The bundle's self-check. It passes its flags to gpu-check, and then times JAX and PyTorch.
set -uo pipefail

bundle=$(dirname "$(readlink -f "$0")")
python=${PYTHON:-python3}
limit=470 # Seconds. The peers share what gpu-check leaves.

# Machines without a toolkit often have the libraries from pip.
pip_libraries() {
  "$python" -c 'import glob, nvidia
print(*(d for p in nvidia.__path__ for d in glob.glob(p + "/*/lib")), sep=":")' 2>/dev/null
}

extra=$(pip_libraries)
libraries=${LD_LIBRARY_PATH:-}${extra:+:$extra}
LD_LIBRARY_PATH=${libraries#:} "$bundle/gpu-check" --models="$bundle/models" "$@"
status=$?
if ((status > 1)) || [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then exit "$status"; fi

if [[ $* != *--only* || $* == *encoder* ]] && command -v "$python" >/dev/null; then
  share=$(((limit - SECONDS) / 2))
  for peer in jax torch; do
    timeout --signal=KILL "$share" "$python" "$bundle/peers.py" "$peer" "$@" ||
      echo "  $peer failed, or took over $share s"
  done
fi
if ((status == 0)); then echo "PASSED in $SECONDS s"; else echo "FAILED in $SECONDS s"; fi
exit "$status"
