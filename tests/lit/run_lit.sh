#!/usr/bin/env bash
# Runs lit for gemmsmith_lit_tests, from the root of a test's runfiles.
# Usage: run_lit.sh [--param=NAME=VALUE]... TEST...
set -euo pipefail

# lit finds a test's configuration in a folder above it, so the tests are named through that folder.
suite=$TEST_TMPDIR/suite
mkdir -p "$suite"
cp tests/lit/lit.cfg.py "$suite"
words=()
for word in "$@"; do
  if [[ $word == --* ]]; then words+=("$word"); else words+=("$suite/$word"); fi
done

exec lit --verbose --succinct --no-progress-bar --workers=1 \
  --filter="${TESTBRIDGE_TEST_ONLY:-.}" --xunit-xml-output="$XML_OUTPUT_FILE" \
  --param=root="$PWD" "${words[@]}"
