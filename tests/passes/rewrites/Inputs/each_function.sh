#!/usr/bin/env bash
# Runs opt-tool on each public function of FILE in turn, under a line "case NAME:".
# Usage: each_function.sh FILE FLAG...
set -euo pipefail

file=$1
shift
sed -n 's/^func\.func @\([a-z0-9_]*\).*/\1/p' "$file" | while read -r name; do
  echo "case $name:"
  opt-tool "$file" --entry="$name" --autotune-level=0 "$@" 2>&1
done
