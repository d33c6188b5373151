#!/usr/bin/env bash
# The bundle's self-check. It passes its flags to gpu-check, tries the Python package, and times JAX
# and PyTorch. All that it prints also goes to one report.
set -uo pipefail

bundle=$(dirname "$(readlink -f "$0")")
python=${PYTHON:-python3}
report=$PWD/gemmsmith-gpu-report.txt
limit=470 # Seconds. Python gets what gpu-check leaves.

# Machines without a toolkit often have the libraries from pip.
pip_libraries() {
  "$python" -c 'import glob, nvidia
print(*(d for p in nvidia.__path__ for d in glob.glob(p + "/*/lib")), sep=":")' 2>/dev/null
}

check() {
  local extra libraries status share
  extra=$(pip_libraries)
  libraries=${LD_LIBRARY_PATH:-}${extra:+:$extra}
  uname -srm
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv,noheader 2>/dev/null
  LD_LIBRARY_PATH=${libraries#:} "$bundle/gpu-check" --models="$bundle/models" "$@"
  status=$?
  if ((status > 1)); then return "$status"; fi

  if [[ $* != *--only* || $* == *encoder* ]] && command -v "$python" >/dev/null; then
    printf '\nThe Python package\n'
    share=$(((limit - SECONDS) / 2))
    timeout --signal=KILL "$((share > 30 ? share : 30))" "$python" "$bundle/python_paths.py" ||
      { echo "  FAILED, or ran out of time" && status=1; }
    printf '\nThe same encoder in its peers\n'
    share=$(((limit - SECONDS) / 2))
    for peer in jax torch; do
      timeout --signal=KILL "$((share > 1 ? share : 1))" "$python" "$bundle/peers.py" "$peer" "$@" ||
        echo "  $peer failed, or took over $share s"
    done
  fi
  if ((status == 0)); then echo "PASSED in $SECONDS s"; else echo "FAILED in $SECONDS s"; fi
  return "$status"
}

if [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then exec "$bundle/gpu-check" --help; fi
check "$@" 2>&1 | tee "$report"
status=${PIPESTATUS[0]}
echo "The report is $report. Attach it to any bug."
exit "$status"
