#!/usr/bin/env bash
# usage: arm64_prefix.sh PREFIX
# Makes a toolchain that builds for arm64, from this machine's Clang and Debian's arm64 packages.
# Those cannot be installed beside the machine's own, so they are unpacked in PREFIX/sysroot.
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

wanted=$(cat "$0" && "$host/bin/clang" --version)
if cmp -s - "$prefix/made_from.txt" <<<"$wanted"; then exit; fi
echo "unpacking Debian's arm64 packages in $sysroot" >&2
rm -rf "$prefix"
mkdir -p "$prefix"/{apt/lists/partial,bin,sysroot}

cd "$prefix/apt"
touch status
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
  -o Dir::State="$PWD" -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD")
"${apt[@]}" update || true # One unreachable source fails the update, but need not fail the rest.
"${apt[@]}" download "${packages[@]}"
for package in *.deb; do dpkg --extract "$package" "$sysroot"; done
cd "$prefix"
rm -r apt
find "$sysroot" -type l -lname '/*' | while read -r link; do
  ln -sfn "$sysroot$(readlink "$link")" "$link"
done

ln -s "sysroot$host"/{include,lib} .
ln -s "$host"/bin/{ld.lld,llvm-*,mlir-tblgen} bin
ln -sfn "$host/lib/clang/22/include" lib/clang/22/include
printf '#!/usr/bin/env bash\nexec %q --target=aarch64-linux-gnu --sysroot=%q -resource-dir=%q "$@"\n' \
  "$host/bin/clang++" "$sysroot" "$prefix/lib/clang/22" >bin/clang++
chmod +x bin/clang++
echo "$wanted" >made_from.txt
