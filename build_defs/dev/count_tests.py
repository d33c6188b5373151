"""Prints `N passed, N failed` for the test cases of one `./dev test`, and fails if any did."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count_cases(report: Path) -> Counter[str]:
    """Counts the cases in a JUnit XML file."""
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    return counts


def count_bazel_cases(events: Path) -> Counter[str]:
    """A target that crashed or did not build counts as one failure."""
    counts: Counter[str] = Counter()
    for event in map(json.loads, events.read_text().splitlines()):
        if result := event.get("testResult"):
            cases: Counter[str] = Counter()
            for output in result.get("testActionOutput", []):
                if output["name"] == "test.xml":
                    cases += count_cases(Path(unquote(urlparse(output["uri"]).path)))
            cases["failed"] = max(cases["failed"], int(result["status"] != "PASSED"))
            counts += cases
        elif "completed" in event and not event["completed"].get("success"):
            counts["failed"] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, help="holds bazel.json and pytest.xml")
    parser.add_argument("--status", type=int, required=True, help="not 0 if a test runner failed")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    for name, count in (("bazel.json", count_bazel_cases), ("pytest.xml", count_cases)):
        if (options.reports / name).exists():
            counts += count(options.reports / name)
    failed = max(counts["failed"], int(options.status != 0))
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped")
    print(f"{counts['passed']} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
