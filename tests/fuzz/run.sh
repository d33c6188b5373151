#!/usr/bin/env bash
# Fuzzes the parsers under ASan and UBSan.
#
# usage: tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# The targets are model, bytecode, backend_config, safetensors and npy. Each runs for SECONDS, 600
# unless given. Corpora, logs and failing inputs stay in .cache/fuzz, and the next run goes on from them.
set -euo pipefail

cd "$(dirname "$(readlink -f "$0")")/../.."
seconds=${1:-600}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 [SECONDS [TARGET...]]" >&2
  exit 2
fi
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(model bytecode backend_config safetensors npy)

checks=address,undefined
"${BAZEL:-bazel}" build --show_result=0 --platform_suffix=fuzz --symlink_prefix=.cache/fuzz/bazel- \
  --copt=-fsanitize=$checks,fuzzer-no-link --copt=-fno-sanitize-recover=all \
  --copt=-fno-sanitize=vptr,function --copt=-gline-tables-only --linkopt=-fsanitize=$checks \
  --linkopt=-fsanitize-link-c++-runtime //tests/fuzz:fuzzer
python3 tests/fuzz/seeds.py .cache/fuzz

# LLVM itself is not instrumented, so the poisoning in its inline allocators would misfire.
export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1
export UBSAN_OPTIONS=print_stacktrace=1
status=0
for target in "${targets[@]}"; do
  log=.cache/fuzz/$target.log
  if .cache/fuzz/bazel-bin/tests/fuzz/fuzzer --target="$target" -max_total_time="$seconds" \
    -max_len=4096 -timeout=30 -artifact_prefix=".cache/fuzz/$target-" ".cache/fuzz/$target" \
    2>"$log"; then
    echo "$target: $(tail -n 1 "$log")"
  else
    echo "$target: FAILED; see $log"
    status=1
  fi
done
exit $status
