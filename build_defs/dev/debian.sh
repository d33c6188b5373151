# shellcheck shell=bash disable=SC2034
# The toolchain from Debian 12's packages.

DEBIAN_PREFIX=/usr/lib/llvm-22

SHIPPED_PACKAGES=(
  libabsl-dev libmlir-22-dev libprotobuf-dev libxxhash-dev libzstd-dev llvm-22-dev nlohmann-json3-dev
)
BUILD_PACKAGES=(
  "${SHIPPED_PACKAGES[@]}" bazel-bootstrap binutils clang-22 g++ libclang-rt-22-dev libdnnl2
  libgmock-dev libgtest-dev libopenblas0 lld-22 llvm-22-tools mlir-22-tools opencl-c-headers patchelf
  protobuf-compiler python3 python3-dev python3-venv xz-utils zlib1g-dev
)
TEST_PACKAGES=(cmake make mesa-opencl-icd oclgrind pkg-config pocl-opencl-icd)
EMULATE_PACKAGES=(
  bochs bochs-term bochsbios busybox-static cpio isolinux qemu-user syslinux-common vgabios xorriso
)
LINT_PACKAGES=(clang-format-22 clang-tidy-22 git libclang-22-dev shellcheck)

on_debian_12() { grep -qs '^VERSION_CODENAME=bookworm$' /etc/os-release; }

install_packages() {
  on_debian_12 || die "this needs Debian 12, for its packages $*"
  local installed package missing=()
  installed=$(dpkg-query --show --showformat='${Package} ${db:Status-Status}\n' "$@" 2>/dev/null) ||
    true
  for package in "$@"; do
    [[ $'\n'$installed == *$'\n'"$package installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  note "installing the Debian packages ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  # One unreachable source fails the update, but need not fail the installation.
  "${apt[@]}" update >&2 </dev/null || true
  if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 </dev/null; then
    note "that failed. As root, with Debian's security updates among the sources, run:"
    note "  apt-get install ${missing[*]}"
    die "or set GEMMSMITH_TOOLCHAIN=conda-forge, which needs no root"
  fi
}

use_debian() {
  local purpose list packages=()
  for purpose in BUILD "$@"; do
    list="${purpose}_PACKAGES[@]"
    packages+=("${!list}")
  done
  install_packages "${packages[@]}"
  GEMMSMITH_TOOLCHAIN=$DEBIAN_PREFIX
}

copy_debian_licences() {
  local package
  for package in "${SHIPPED_PACKAGES[@]}"; do
    install -D --mode=644 "/usr/share/doc/$package/copyright" "$1/$package/copyright"
  done
}
