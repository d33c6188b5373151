#!/usr/bin/env bash
# usage: unpack_debian.sh FOLDER ARCHITECTURE PACKAGE...
# Unpacks packages that cannot be installed beside this machine's own, unless FOLDER has them. The
# system's apt is left alone.
set -euo pipefail

folder=$1
if cmp -s - "$folder/packages.txt" <<<"${*:2}"; then exit; fi
echo "unpacking ${*:3} in $folder" >&2
rm -rf "$folder"
mkdir -p "$folder/apt/lists/partial"
cd "$folder/apt"

touch status
options=(-qq -o APT::Architecture="$2" -o APT::Architectures="$2" -o APT::Sandbox::User="$(id -un)"
  -o Dir::State="$PWD" -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD")
apt-get "${options[@]}" update || true # One unreachable source need not fail the rest.
for package in "${@:3}"; do
  # A kernel's package only names the present version's.
  if [[ $package == linux-image-* ]]; then
    package=$(apt-cache "${options[@]}" depends "$package" | sed -n 's/.*Depends: \(linux-image\)/\1/p')
  fi
  apt-get "${options[@]}" download "$package"
done
for package in *.deb; do dpkg --extract "$package" "$folder"; done

cd "$folder"
rm -r apt
find . -type l -lname '/*' | while read -r link; do ln -sfn "$folder$(readlink "$link")" "$link"; done
echo "${*:2}" >packages.txt
