#!/usr/bin/env bash
# usage: install.sh PREFIX BUILT
# Lays out //api:package and the tools, which were built under BUILT. PREFIX may then be moved.
set -euo pipefail

prefix=$1
built=$2
root=$(dirname "$0")/..
version=$(sed -n 's/^#define GEMMSMITH_VERSION "\(.*\)"/\1/p' "$root/include/gemmsmith/c_api.h")

# usage: fill TEMPLATE PATH [LIBRARY]
fill() {
  sed -e "s/@VERSION@/$version/g" -e "s/@LIBRARY@/${3:-}/g" "$root/api/package/$1" |
    install -D --mode=644 /dev/stdin "$prefix/$2"
}

# usage: place FILE PATH
# The libraries that it loads go in lib/gemmsmith, but for those that every Linux has.
place() {
  local everywhere='/(ld-linux[^/]*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z))\.so'
  install -D --strip --strip-program=llvm-strip "$1" "$prefix/$2"
  patchelf --set-rpath "\$ORIGIN/../lib/gemmsmith" "$prefix/$2"
  ldd "$1" | grep -o '/[^ ]*' | grep -v -E "$everywhere" | while read -r library; do
    install -D --mode=644 --target-directory="$prefix/lib/gemmsmith" "$library"
    patchelf --set-rpath "\$ORIGIN" "$prefix/lib/gemmsmith/${library##*/}"
  done
}

for tool in {opt,run,autotune}-tool; do place "$built/tools/$tool" "bin/$tool"; done
install -D --mode=644 --target-directory="$prefix/include/gemmsmith" "$root"/include/gemmsmith/*.h
for library in gemmsmith gemmsmith_runtime; do
  place "$built/api/lib$library.so.1" "lib/lib$library.so.1"
  ln -sf "lib$library.so.1" "$prefix/lib/lib$library.so"
  fill gemmsmith.pc.in "lib/pkgconfig/$library.pc" "$library"
done
for name in GemmsmithConfig GemmsmithConfigVersion; do
  fill "$name.cmake.in" "lib/cmake/Gemmsmith/$name.cmake"
done
echo "installed Gemmsmith $version in $prefix" >&2
