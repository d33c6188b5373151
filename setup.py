"""Builds the package's native parts with Bazel, into a wheel that needs no LLVM installed."""

import os
import re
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

# One build then serves every later Python. nanobind needs 3.12 for that.
STABLE_ABI = sys.version_info >= (3, 12) and not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildWithBazel(build_ext):
    def build_extension(self, ext: Extension) -> None:
        settings = {
            "GEMMSMITH_NANOBIND": str(Path(nanobind.__file__).parent),
            "GEMMSMITH_PYTHON_INCLUDE": sysconfig.get_path("include"),
            "GEMMSMITH_STABLE_ABI": "0x030C0000" if STABLE_ABI else "",
        }
        module = Path(self.get_ext_fullpath(ext.name)).resolve()
        package = ROOT / "python/gemmsmith" if self.editable_mode else module.parent
        command: list[str | Path] = [ROOT / "dev", "native-files", package, module]
        subprocess.run(command, env=os.environ | settings, check=True)


class BundleLibraries(bdist_wheel):
    """Has auditwheel add the libraries that a system may lack, under names of their own."""

    def run(self) -> None:
        destination = self.dist_dir
        with tempfile.TemporaryDirectory() as scratch:
            self.dist_dir = scratch
            self.compression = "stored"
            super().run()
            (wheel,) = Path(scratch).glob("*.whl")
            repair = ["auditwheel", "repair", "-w", str(destination)]
            subprocess.run([sys.executable, "-m", *repair, wheel], check=True)


header = (ROOT / "include/gemmsmith/c_api.h").read_text()
setup(
    version=re.findall(r'#define GEMMSMITH_VERSION "(.*)"', header)[0],
    ext_modules=[Extension("gemmsmith._native", sources=[], py_limited_api=STABLE_ABI)],
    options={"bdist_wheel": {"py_limited_api": "cp312"} if STABLE_ABI else {}},
    cmdclass={"build_ext": BuildWithBazel, "bdist_wheel": BundleLibraries},
)
