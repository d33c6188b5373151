"""Runs the formatters and linters over the repository's files."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import tidy
from tidy import ROOT


def list_files(paths: Sequence[Path]) -> list[str]:
    """The files under `paths` that git tracks or would track, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *(p.resolve() for p in paths)], cwd=ROOT, text=True)
    return sorted({name for name in names.split("\0") if (ROOT / name).is_file()})


def run(command: str, files: Sequence[str]) -> bool:
    return not files or subprocess.call([*command.split(), *files], cwd=ROOT) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--format", action="store_true", help="only format, in place")
    options = parser.parse_args()
    if missing := [str(path) for path in options.paths if not path.exists()]:
        parser.error(f"no such path: {', '.join(missing)}")
    files = list_files(options.paths)
    cpp = [name for name in files if name.endswith((".c", ".cc", ".h", ".proto"))]
    python = [name for name in files if name.endswith(".py")]
    shell = [name for name in files if name.endswith(".sh") or name in ("dev", ".ci/run")]

    if options.format:
        passed = {
            "clang-format": run("clang-format -i", cpp),
            "ruff": run("ruff check --quiet --select=I --fix", python),
            "ruff format": run("ruff format --quiet", python),
        }
    else:
        passed = {
            "clang-format": run("clang-format --dry-run -Werror", cpp),
            "ruff format": run("ruff format --quiet --check", python),
            "ruff": run("ruff check --quiet", python),
            "mypy": run("mypy", [name for name in python if not name.startswith("tests/")]),
            "shellcheck": run("shellcheck --external-sources", shell),
            "clang-tidy": tidy.check([name for name in cpp if name.endswith(".cc")]),
        }
    if failed := [name for name, ok in passed.items() if not ok]:
        print(f"lint: {', '.join(failed)} failed; ./dev format mends layout", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
