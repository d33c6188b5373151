"""Builds the package's native parts with Bazel, into a wheel that needs no LLVM installed."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
TOOLS = ["autotune-tool", "opt-tool", "run-tool"]


def _copy_stripped(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.unlink(missing_ok=True)
    subprocess.run(["strip", "--strip-unneeded", "-o", destination, source], check=True)
    destination.chmod(0o755)


def _copy_licences(binary: Path, folder: Path) -> None:
    """Those of LLVM and MLIR, and of the Debian packages whose libraries `binary` loads."""
    if not shutil.which("dpkg-query"):
        return
    folder.mkdir(exist_ok=True)
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", binary], text=True))
    command = ["dpkg-query", "--search", *(os.path.realpath(path) for path in libraries)]
    owners = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    loaded = {line.partition(":")[0] for line in owners.splitlines()}
    for package in {"libmlir-22-dev", "llvm-22-dev", *loaded}:
        if (notice := Path("/usr/share/doc", package, "copyright")).exists():
            shutil.copyfile(notice, folder / f"{package}.txt")


class BuildWithBazel(build_ext):
    def build_extension(self, ext: Extension) -> None:
        places = {
            "GEMMSMITH_NANOBIND": str(Path(nanobind.__file__).parent),
            "GEMMSMITH_PYTHON_INCLUDE": sysconfig.get_path("include"),
        }
        targets = ["//python:_native.so", *(f"//tools:{tool}" for tool in TOOLS)]
        # pip's checkouts are temporary, so no server should outlive the build.
        bazel = [os.environ.get("BAZEL", "bazel"), "shutdown"]
        build = [str(ROOT / "dev"), "build", "--define=static_llvm=1", *targets]
        try:
            subprocess.run(build, env=os.environ | places, check=True)
        finally:
            if shutil.which(bazel[0]):
                subprocess.run(bazel, cwd=ROOT, check=False)
        module = Path(self.get_ext_fullpath(ext.name))
        _copy_stripped(ROOT / "bazel-bin/python/_native.so", module)
        _copy_licences(module, module.parent / "licences")
        tools = ROOT / "python/gemmsmith/bin" if self.editable_mode else module.parent / "bin"
        if tools.is_symlink():
            tools.unlink()
        for tool in TOOLS:
            _copy_stripped(ROOT / "bazel-bin/tools" / tool, tools / tool)


class BundleLibraries(bdist_wheel):
    """Has auditwheel add protobuf and Abseil, under names that clash with no others."""

    def run(self) -> None:
        destination = self.dist_dir
        with tempfile.TemporaryDirectory() as scratch:
            self.dist_dir = scratch
            self.compression = "stored"
            super().run()
            (wheel,) = Path(scratch).glob("*.whl")
            repair = ["auditwheel", "repair", "--zip-compression-level=1", "-w", str(destination)]
            subprocess.run([sys.executable, "-m", *repair, wheel], check=True)


header = (ROOT / "include/gemmsmith/c_api.h").read_text()
setup(
    version=re.findall(r'#define GEMMSMITH_VERSION "(.*)"', header)[0],
    ext_modules=[Extension("gemmsmith._native", sources=[])],
    cmdclass={"build_ext": BuildWithBazel, "bdist_wheel": BundleLibraries},
)
