#!/usr/bin/env bash
# usage: arm64_prefix.sh PREFIX
# Makes a toolchain that builds for arm64, from this machine's Clang and Debian's arm64 packages.
set -euo pipefail

prefix=$1
sysroot=$prefix/sysroot
host=/usr/lib/llvm-22
packages=(
  libabsl-dev libabsl20220623 libc6 libc6-dev libclang-rt-22-dev libgcc-12-dev libgcc-s1
  libgmock-dev libgtest-dev libmlir-22-dev libprotobuf-dev libprotobuf32 libstdc++-12-dev libstdc++6
  libxxhash-dev libzstd-dev libzstd1 linux-libc-dev llvm-22-dev nlohmann-json3-dev opencl-c-headers
  zlib1g zlib1g-dev
)

"$(dirname "$0")/unpack_debian.sh" "$sysroot" arm64 "${packages[@]}"

mkdir -p "$prefix/bin"
cd "$prefix"
ln -sfn "sysroot$host"/{include,lib} .
ln -sf "$host"/bin/{ld.lld,llvm-*,mlir-tblgen} bin
rm -rf lib/clang/22/include
ln -s "$host/lib/clang/22/include" lib/clang/22/include
printf '#!/usr/bin/env bash\nexec %q --target=aarch64-linux-gnu --sysroot=%q -resource-dir=%q "$@"\n' \
  "$host/bin/clang++" "$sysroot" "$prefix/lib/clang/22" >bin/clang++
chmod +x bin/clang++
