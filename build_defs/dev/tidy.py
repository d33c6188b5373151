"""Runs clang-tidy with the build's own flags, on the files that have changed since they passed."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PLUGIN = "build_defs/dev/tidy_scope"
TIDY = ["clang-tidy", "--quiet", f"--load=bazel-bin/{PLUGIN}.so", "--checks=gemmsmith-*"]
PROJECT_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)
# Where Bazel's C++ actions put things that depend on the target's name.
OUTPUT_FLAGS = re.compile(r"-MD|-MF|-c|-o|-frandom-seed=.*|.*\.[do]")


def bazel(*words: str) -> str:
    command = [os.environ["BAZEL"], *words, "--noshow_progress", "--ui_event_filters=-info"]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


def compile_flags(sources: Sequence[str]) -> dict[str, list[str]]:
    """Builds the plugin and the headers that `sources` need, and returns each one's flags."""
    scope = " + ".join(sorted({f"//{package_of(source)}:*" for source in sources}))
    generated = bazel("query", f"kind('genrule|precompiled_header', deps({scope}))").split()
    headers = [label for label in generated if label.startswith("//")]
    bazel("build", "--show_result=0", f"{PLUGIN}.so", *headers)
    graph = json.loads(bazel("aquery", f"mnemonic(CppCompile, {scope})", "--output=jsonproto"))
    external = f"{(ROOT / 'bazel-out').resolve().parents[2]}/external/"
    flags = {}
    for action in graph.get("actions", []):
        words = action["arguments"][1:]
        source = words.pop(words.index("-c") + 1)
        kept = [word for word in words if not OUTPUT_FLAGS.fullmatch(word)]
        flags[source] = [re.sub(r"^(-I)?external/", rf"\1{external}", word) for word in kept]
    return flags


def package_of(source: str) -> str:
    return next(str(p) for p in Path(source).parents if (ROOT / p / "BUILD.bazel").exists())


@functools.cache
def scan(name: str) -> tuple[bytes, list[str]]:
    """A project file's digest and quoted includes. Installed headers have neither."""
    for path in (ROOT / name, ROOT / "bazel-bin" / name):
        if path.is_file():
            text = path.read_bytes()
            includes = [match.decode() for match in PROJECT_INCLUDE.findall(text)]
            return hashlib.sha256(text).digest(), includes
    return b"", []


def fingerprint(source: str, flags: Sequence[str], version: bytes) -> str:
    """Covers everything that decides clang-tidy's verdict on `source`."""
    seen: set[str] = set()
    pending = [source, f"{PLUGIN}.cc"]
    pending += [str(folder / ".clang-tidy") for folder in Path(source).parents]
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += scan(name)[1]
    # The external folder's path differs between checkouts.
    portable_flags = re.sub(r"/\S*/external/", "external/", " ".join(flags))
    parts = [version, portable_flags.encode(), *(n.encode() + scan(n)[0] for n in sorted(seen))]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def check_file(source: str, flags: Sequence[str], stamp: Path) -> bool:
    command = [*TIDY, source, "--", *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, end="", file=sys.stderr, flush=True)
        return False
    stamp.touch()
    return True


def sees_faults() -> bool:
    """A plugin that hid the project's code from the checks would let every file pass."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as file:
        print("int* Faulty() { return 0; }", file=file, flush=True)
        command = [*TIDY, "--config-file=.clang-tidy", file.name, "--"]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    return "modernize-use-nullptr" in done.stdout


def check(sources: Sequence[str]) -> bool:
    """Returns whether all of `sources` are clean."""
    if not sources:
        return True
    try:
        flags = compile_flags(sources)
    except subprocess.CalledProcessError:
        return False
    if not sees_faults():
        print(f"clang-tidy: missed a planted fault; see {PLUGIN}.cc", file=sys.stderr)
        return False
    if unbuilt := [source for source in sources if source not in flags]:
        print(f"clang-tidy: not compiled on this machine: {' '.join(unbuilt)}", file=sys.stderr)
    cache = Path(os.environ["GEMMSMITH_DEV_CACHE"]) / "clang-tidy"
    cache.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY[0], "--version"])
    stamps = {s: cache / fingerprint(s, flags[s], version) for s in sources if s in flags}
    changed = [source for source, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(changed)} of {len(stamps)} files to check", file=sys.stderr)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda s: check_file(s, flags[s], stamps[s]), changed))
    return all(verdicts)
