"""Each command of autotune-tool, on stored logs and on fresh ones."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness import ROOT, Word, model, opt_tool, tool

SAMPLES = ROOT / "tests/passes/autotune/samples"
LOG = SAMPLES / "log_v1.textproto"
PEAK = f"--peak={SAMPLES}/peak_v1.textproto"


def run(*words: Word, status: int = 0) -> str:
    done = tool("autotune-tool", *words, status=status)
    return done.stdout + done.stderr


def rows(text: str) -> list[list[str]]:
    """The cells of each table row that starts with a candidate's number."""
    return [re.split(r"  +", line) for line in re.findall(r"^ +(\d{9}  .*)", text, re.MULTILINE)]


def edited_log(*edits: tuple[str, str]) -> str:
    text = LOG.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("edited.textproto").write_text(text)
    return "edited.textproto"


# The sample's first problem has 2 MFLOP and 120 kB; the peak is 100 GFLOP/s and 10 GB/s.
def test_show_ranks_candidates_and_says_why_each_lost() -> None:
    text = run("show", LOG, PEAK, "--problem=1", "--all")
    assert "limited by compute" in text
    assert rows(text)[0][1:6] == ["25 us", "2.0%", "80.0", "4.8", "80%"]
    assert [row[-1] for row in rows(text)] == [
        "selected",
        "1.00x, a tie, and later in the order",
        "1.20x, slower in the final (default)",
        "4.00x, dropped after its probe",
        "REDZONE_MODIFIED: wrote bytes +0 to +3 from the end of D",
        "not timed",
    ]
    assert "limited by memory" in run("show", LOG, PEAK, "--problem=2")


def test_the_stored_binary_log_says_the_same() -> None:
    assert run("show", SAMPLES / "log_v1.pb", PEAK, "--all") == run("show", LOG, PEAK, "--all")


def test_diff_finds_choices_times_and_failures() -> None:
    assert "2 the same, 0 different, 0 in one log only" in run("diff", LOG, LOG)
    other = edited_log(
        ("SELECTED", "WAS_SELECTED"),
        ("verdict: SLOWER", "verdict: SELECTED"),
        ("WAS_SELECTED", "SLOWER"),
        ("failure {", "ignored {"),
        ("m: 1 ", "m: 2 "),
        ("1x256x256", "2x256x256"),
    )
    text = run("diff", LOG, other)
    assert "another choice, +20.0% time\n" in text
    assert "fails only in a" in text
    assert "0 the same, 1 different, 2 in one log only" in text

    text = run("diff", LOG, edited_log(("b { ", "b { constant: true ")))
    assert text.count("the problems differ") == 2
    assert "0 in one log only" in text


class Page(HTMLParser):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.links: set[str | None] = set()
        self.anchors: set[str | None] = set()
        self.text = ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.links |= {value for name, value in attrs if name in ("href", "src")}
        self.anchors |= {f"#{value}" for name, value in attrs if name == "id"}

    def handle_data(self, data: str) -> None:
        self.text += data


def test_report_is_one_page_that_keeps_text_as_text() -> None:
    markup = "<script>alert(1)</script>"
    fields = ["fusion_name", "summary", "locations", "msg", "model"]
    log = edited_log(*((f'{field}: "', f'{field}: "{markup}') for field in fields))
    run("report", log, PEAK, "-o", "report.html")
    page = Page("report.html")
    assert "script" not in page.tags
    assert page.text.count(markup) > len(fields)
    assert (page.tags.count("polyline"), page.tags.count("circle")) == (1, 2)
    assert page.links == page.anchors == {"#problem-1", "#problem-2"}


def test_replay_runs_a_gemm_and_an_eigh() -> None:
    opt_tool(SAMPLES / "model.mlir", "--autotune-level=4", "--autotune-log=log.pb")
    problems = re.findall(r"^problem (\d+): (\w+)", run("show", "log.pb", "--no-peak"), re.M)
    numbers = {kind: number for number, kind in problems}
    assert set(numbers) == {"gemm", "eigh"}
    for number in numbers.values():
        assert "passed every check" in run("replay", "log.pb", f"--problem={number}")


def test_replay_checks_losers_with_an_epilogue_or_a_score_function() -> None:
    opt_tool(*model("flax_bert"), "--autotune-level=1", "--autotune-log=log.pb")
    shown = run("show", "log.pb")
    assert re.search(r"^peak: f32 \d", shown, re.M)
    for function in ("epilogue", "score"):
        problem = "--problem=" + re.findall(rf"^problem (\d+): .*\+{function}", shown, re.M)[0]
        loser = rows(run("show", "log.pb", "--no-peak", problem))[1][0]
        text = run("replay", "log.pb", problem, f"--candidate={loser}")
        assert f"candidate {loser}:" in text
        assert "passed every check" in text


def test_replay_repeats_a_failure_until_it_is_mended(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUDA_STAND_IN_FAULT", "wrong_result")
    words = [SAMPLES / "model.mlir", "--device=cuda", "--autotune-level=4", "--autotune-log=log.pb"]
    error = opt_tool(*words, "--crash-on-verification-failure", status=1).stderr
    replay = re.findall(r"'autotune-tool (replay .*?)'", error)[0].split()
    assert re.search(r"now .*WRONG_RESULT", run(*replay, "--device=cuda", status=1))
    monkeypatch.delenv("CUDA_STAND_IN_FAULT")
    assert re.search(r"WRONG_RESULT.*\n.*passed every check", run(*replay, "--device=cuda"))


@pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
def test_peak_sweeps_every_orientation(device: str) -> None:
    text = run("peak", device, "--gemm=16x24x8", "--convolution=6x3x8x3", "-o", "peak.pb")
    swept = re.findall(r"^  (gemm 16x24x8 ..|conv \S+) .* \d+% +(?:compute|memory)", text, re.M)
    assert swept == [*(f"gemm 16x24x8 {o}" for o in ("NN", "NT", "TN", "TT")), "conv 6x6"]
    assert re.findall(r"peak: .*", text)[0] in run("show", LOG, "--peak=peak.pb")


def test_quality_compares_the_pick_with_a_search() -> None:
    text = run("quality", "--gemm=8x32x16", "--seconds=0.2")
    assert re.search(r"geometric mean of 1 shape: the pick takes \d+\.\d% longer", text)


def test_merge_converts_between_the_stored_encodings() -> None:
    for source, target in (("pb", "textproto"), ("textproto", "pb")):
        run("merge", SAMPLES / f"results_v3.{source}", "-o", f"out.{target}")
        assert Path(f"out.{target}").read_bytes() == (SAMPLES / f"results_v3.{target}").read_bytes()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "a command is needed"),
        (["shwo"], 2, "'shwo' is no command"),
        (["diff", LOG], 2, "autotune-tool diff LOG LOG"),
        (["merge", LOG], 2, "needs -o"),
        (["peak", "--gemm=4x0x4"], 2, "3 sizes"),
        (["show", "absent.pb"], 1, "absent.pb"),
        (["show", SAMPLES / "results_v3.pb"], 1, "holds results"),
        (["show", SAMPLES / "model.mlir"], 1, "is damaged"),
        (["show", LOG, f"--peak={LOG}"], 1, "holds no peak"),
        (["show", LOG, "--problem=3"], 1, "the log has 2 problems"),
        (["replay", LOG], 1, "--problem=N"),
        (["replay", LOG, "--problem=1", "--candidate=7"], 1, "no candidate 7"),
        (["merge", LOG, "-o", "out.pb"], 1, "log_v1.textproto"),
    ],
)
def test_mistakes_are_explained(words: list[Word], status: int, message: str) -> None:
    assert message in run(*words, status=status)
    assert not list(Path().iterdir())


def test_a_log_with_another_version_or_an_impossible_problem_is_refused() -> None:
    assert "has version 2" in run("show", edited_log(("version: 1", "version: 2")), status=1)
    assert "problem 2 of" in run("show", edited_log(("m: 1 ", "m: -1 ")), status=1)
