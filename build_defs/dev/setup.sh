# shellcheck shell=bash disable=SC2119,SC2120
# Chooses the toolchain, and installs what ./dev needs and does not find.

export GEMMSMITH_DEV_CACHE=${GEMMSMITH_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gemmsmith}

note() { echo "dev: $*" >&2; }
die() { note "$@" && exit 1; }

# shellcheck source=build_defs/dev/debian.sh
source "${BASH_SOURCE[0]%/*}/debian.sh"
# shellcheck source=build_defs/dev/conda_forge.sh
source "${BASH_SOURCE[0]%/*}/conda_forge.sh"

# usage: use_toolchain [PURPOSE...]
# Exports BAZEL, and GEMMSMITH_TOOLCHAIN as a prefix, whose programs go on the PATH. Debian has
# further packages for each PURPOSE, which is TEST, LINT or EMULATE.
use_toolchain() {
  case ${GEMMSMITH_TOOLCHAIN:-$(on_debian_12 && echo debian || echo conda-forge)} in
    debian | "$DEBIAN_PREFIX") use_debian "$@" ;;
    conda-forge | "$CONDA_FORGE/toolchain") use_conda_forge ;;
    /*) ;;
    *) die "GEMMSMITH_TOOLCHAIN is '$GEMMSMITH_TOOLCHAIN'. Set it to debian, to conda-forge, or" \
      "to the absolute path of a prefix" ;;
  esac
  export GEMMSMITH_TOOLCHAIN BAZEL=${BAZEL:-bazel}
  [[ :$PATH: == *":$GEMMSMITH_TOOLCHAIN/bin:"* ]] || PATH=$GEMMSMITH_TOOLCHAIN/bin:$PATH
}

# For what leaves this machine: conda-forge's toolchain builds for glibc 2.28, and Debian's for 2.36.
use_portable_toolchain() {
  if [[ -z ${GEMMSMITH_TOOLCHAIN:-} ]] && has_micromamba; then
    GEMMSMITH_TOOLCHAIN=conda-forge
  elif [[ -z ${GEMMSMITH_TOOLCHAIN:-} ]] && on_debian_12; then
    note "this build will need glibc 2.36. Install micromamba for one that needs only 2.28"
  fi
  use_toolchain
}

# Puts first on the PATH a virtual environment that holds requirements-NAME.txt for each NAME, and
# tells Bazel where its headers are. Call use_toolchain first.
use_python() {
  local name requirements environment=$GEMMSMITH_DEV_CACHE/python-${*: -1}
  requirements=$(for name; do grep -v '^#' "${BASH_SOURCE[0]%/*}/requirements-$name.txt"; done)
  if [[ ! -x $environment/bin/python ]] ||
    ! cmp -s - "$environment/requirements.txt" <<<"$requirements"; then
    note "installing $(xargs <<<"$requirements") in $environment"
    [[ -x $environment/bin/python ]] || python3 -m venv --clear "$environment"
    "$environment/bin/pip" install -q --disable-pip-version-check --no-compile \
      -r /dev/stdin <<<"$requirements" >&2 || die "that failed; pip's message is above"
    echo "$requirements" >"$environment/requirements.txt"
  fi
  export PATH=$environment/bin:$PATH
  # Modules are compiled when first imported, since few of those installed ever are.
  unset PYTHONDONTWRITEBYTECODE
  GEMMSMITH_NANOBIND=$(python -c 'import nanobind; print(nanobind.__path__[0])')
  GEMMSMITH_PYTHON_INCLUDE=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
  export GEMMSMITH_NANOBIND GEMMSMITH_PYTHON_INCLUDE
}

# usage: copy_licences FOLDER
# Those of the libraries that our programs hold, or that are shipped beside them.
copy_licences() {
  mkdir -p "$1"
  if [[ $GEMMSMITH_TOOLCHAIN == "$DEBIAN_PREFIX" ]]; then
    copy_debian_licences "$1"
  elif [[ -d $GEMMSMITH_TOOLCHAIN/share/licences ]]; then
    cp -r "$GEMMSMITH_TOOLCHAIN"/share/licences/. "$1"
  fi
}
