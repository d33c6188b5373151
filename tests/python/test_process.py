"""Signals, forks and the interpreter's exit. Each case runs in a process of its own."""

import subprocess
import sys

import pytest

PRELUDE = '''
import atexit, os, signal, sys, threading, time
import numpy as np
import gemmsmith

def square(size, **options):
    t = f"tensor<{size}x{size}xf32>"
    return gemmsmith.compile(f"""func.func @main(%x: {t}) -> {t} {{
      %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : ({t}, {t}) -> {t}
      %1 = stablehlo.tanh %0 : {t}
      return %1 : {t}
    }}""", device="cpu", threads=2, **options)

# Counts until `x` is negative, which from a positive one is for ever.
loop = gemmsmith.compile("""func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %r = stablehlo.while(%i = %x) : tensor<f32> cond {
    %c = stablehlo.compare GE, %i, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %c : tensor<i1>
  } do {
    %n = stablehlo.add %i, %x : tensor<f32>
    stablehlo.return %n : tensor<f32>
  }
  return %r : tensor<f32>
}""", device="cpu")
small, ones = square(64, autotune_level=0), np.ones((64, 64), np.float32)

class SlowArray:
    def __dlpack__(self, **options):
        time.sleep(0.001)
        return ones.__dlpack__(**options)

WORK = {
    "loop": lambda: loop(1.0),
    "tuning": lambda: square(1024, autotune_exhaustive=True),
    "compile": lambda: square(64),
    "call": lambda: small(ones),
    "conversion": lambda: small(SlowArray()),
    "output": lambda: small.save(os.devnull),
}
work = WORK[sys.argv[1]]

def serve():
    while True:
        work()
'''


def run(script: str, work: str) -> str:
    """A hang is the failure that these tests look for, so the limit is far above any slowness."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + script, work]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("work", ["loop", "tuning"])
def test_ctrl_c_raises_and_leaves_the_package_usable(work: str) -> None:
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    work()
except KeyboardInterrupt:
    print(loop(-1.0)[0], square(64)(ones)[0].min())
"""
    assert run(script, work) == "-1.0 1.0\n"


def test_a_signal_handler_that_returns_lets_the_call_go_on() -> None:
    script = """
seen = []
def handle(*_):
    seen.append(loop(-2.0)[0].item())
    if len(seen) == 3:
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise TimeoutError
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.3, 0.3)
try:
    work()
except TimeoutError:
    print(seen)
"""
    assert run(script, "loop") == "[-2.0, -2.0, -2.0]\n"


@pytest.mark.parametrize("work", ["loop", "tuning", "compile", "call", "conversion"])
def test_daemon_threads_may_be_at_work_when_the_interpreter_exits(work: str) -> None:
    script = """
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.3)
"""
    run(script, work)


def test_an_exit_hook_may_still_wait_for_a_thread_that_calls() -> None:
    hook = "import atexit\natexit.register(lambda: finish())\n"
    script = """
go = threading.Event()
thread = threading.Thread(target=lambda: go.wait() and print(work()[0].min()), daemon=True)
thread.start()
def finish():
    go.set()
    thread.join()
"""
    command = [sys.executable, "-c", hook + PRELUDE + script, "call"]
    assert subprocess.check_output(command, text=True, timeout=120) == "1.0\n"


@pytest.mark.parametrize("work", ["loop", "tuning", "compile", "call", "output"])
def test_a_child_forked_while_another_thread_works_can_compile_and_call(work: str) -> None:
    script = """
threading.Thread(target=serve, daemon=True).start()
for turn in range(6):
    time.sleep(0.013 * turn)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        right = small(ones)[0].min() == square(32)(ones[:32, :32])[0].min() == 1 and small.mlir
        os._exit(0 if right else 1)
    print(os.waitpid(child, 0)[1], end="")
"""
    assert run(script, work) == "000000"


def test_the_launchers_do_not_import_numpy() -> None:
    script = "import sys, gemmsmith_launchers as x; assert 'numpy' not in sys.modules; x.opt_tool()"
    assert b"--autotune-level" in subprocess.check_output([sys.executable, "-c", script, "--help"])


def test_exported_files_follow_the_umask(tmp_path) -> None:
    script = f"""
os.umask(0o027)
gemmsmith.Exported("", {{"w": ones}}, {{}}).save({str(tmp_path)!r})
"""
    run(script, "call")
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o640}
