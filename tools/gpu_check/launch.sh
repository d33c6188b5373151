#!/usr/bin/env bash
# Runs the bundled program that this script is named after, on the bundled C library, so that the
# machine's own may be older. The driver and the CUDA libraries are the machine's.
set -euo pipefail

bundle=$(dirname "$(readlink -f "$0")")
libraries=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
exec "$bundle/lib/ld-linux-x86-64.so.2" --library-path "$libraries" \
  "$bundle/bin/$(basename "$0")" "$@"
