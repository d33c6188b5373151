# shellcheck shell=bash disable=SC2034
# Installs what ./dev needs and does not find: Debian packages, and Python tools.

export BAZEL=${BAZEL:-bazel}
export GEMMSMITH_DEV_CACHE=${GEMMSMITH_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gemmsmith}

BUILD_PACKAGES=(
  bazel-bootstrap bazel-rules-java binutils clang-22 g++ libabsl-dev libclang-rt-22-dev
  libcpuinfo-dev libdnnl-dev libgmock-dev libgtest-dev liblapacke-dev libmlir-22-dev libopenblas-dev
  libprotobuf-dev libxxhash-dev libzstd-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools
  nlohmann-json3-dev opencl-c-headers protobuf-compiler python3 xz-utils zlib1g-dev
)
TEST_PACKAGES=(cmake make mesa-opencl-icd oclgrind pkg-config pocl-opencl-icd qemu-user)
LINT_PACKAGES=(clang-format-22 clang-tidy-22 git shellcheck)

note() { echo "dev: $*" >&2; }

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    note "this is not Debian, so nothing is installed. The build needs the equivalents of: $*"
    return
  fi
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
    note "that failed. As root on Debian 12, with its security updates among the sources, run:"
    note "  apt-get install ${missing[*]}"
    exit 1
  fi
}

# Puts first on the PATH a virtual environment that holds requirements-NAME.txt for each NAME, and
# tells Bazel where its headers are.
use_python() {
  local name requirements environment=$GEMMSMITH_DEV_CACHE/python-${*: -1}
  requirements=$(for name; do grep -v '^#' "${BASH_SOURCE[0]%/*}/requirements-$name.txt"; done)
  if ! cmp -s - "$environment/requirements.txt" <<<"$requirements"; then
    install_packages python3 python3-dev python3-venv
    note "installing $(xargs <<<"$requirements") in $environment"
    if ! python3 -m venv "$environment" ||
      ! "$environment/bin/pip" install -q --disable-pip-version-check --no-compile \
        -r /dev/stdin <<<"$requirements" >&2; then
      note "that failed; pip's message is above"
      exit 1
    fi
    echo "$requirements" >"$environment/requirements.txt"
  fi
  export PATH=$environment/bin:$PATH
  # Modules are compiled when first imported, since few of those installed ever are.
  unset PYTHONDONTWRITEBYTECODE
  GEMMSMITH_NANOBIND=$(python -c 'import nanobind; print(nanobind.__path__[0])')
  GEMMSMITH_PYTHON_INCLUDE=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
  export GEMMSMITH_NANOBIND GEMMSMITH_PYTHON_INCLUDE
}
