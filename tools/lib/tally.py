"""Turns the results of tools/check's stages into TAP, and that into its closing lines.

tally.py meson LABEL TESTLOG.JSON STATUS   a run of `meson test` that exited with STATUS
tally.py tap LABEL FILE STATUS             the output of a program that speaks TAP
tally.py summary FILE                      names what was skipped and what failed, and counts
"""

from __future__ import annotations

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

NAMES_SHOWN = 8
TAP_LINE = re.compile(r"^(not )?ok\b *\d* *-? *(.*?)( *# *SKIP\b *(.*))?$", re.MULTILINE)


class Result(NamedTuple):
    name: str
    failed: bool = False
    skip_reason: str = ""

    def tap(self, label: str) -> str:
        skip = f" # SKIP {self.skip_reason}" if self.skip_reason else ""
        return f"{'not ok' if self.failed else 'ok'} - {label}: {self.name}{skip}"


def read_tap(text: str) -> list[Result]:
    return [
        Result(name, bool(failed), reason or "no reason given" if skip and not failed else "")
        for failed, name, skip, reason in TAP_LINE.findall(text)
    ]


def with_verdict(results: list[Result], name: str, failed: bool) -> list[Result]:
    """A crash or a timeout counts even when every line before it said ok."""
    if failed and not any(result.failed for result in results):
        return [*results, Result(name, failed=True)]
    return results


def read_meson_test(test: dict[str, str]) -> list[Result]:
    """A test that speaks TAP counts once for each of its lines."""
    name = test["name"].removeprefix("gpualloc:")
    output = test.get("stdout", "")
    results = [result._replace(name=f"{name}: {result.name}") for result in read_tap(output)]
    if test["result"] not in {"OK", "SKIP", "EXPECTEDFAIL"}:
        return with_verdict(results, f"{name} ({test['result']})", failed=True)
    if results or test["result"] != "SKIP":
        return results or [Result(name)]
    last_words = (output + test.get("stderr", "")).strip().splitlines() or ["no reason given"]
    return [Result(name, skip_reason=last_words[-1])]


def read_meson(path: Path) -> list[Result]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [result for line in lines for result in read_meson_test(json.loads(line))]


def summarise(path: Path) -> int:
    results = read_tap(path.read_text())
    skips: dict[str, list[str]] = defaultdict(list)
    for result in results:
        if result.skip_reason:
            skips[result.skip_reason].append(result.name)
    for reason, names in skips.items():
        more = [f"and {len(names) - NAMES_SHOWN} more, listed in {path}"] * (
            len(names) > NAMES_SHOWN
        )
        print(f"Skipped ({reason}):", *names[:NAMES_SHOWN], *more, sep="\n    ")

    failures = [result.name for result in results if result.failed]
    for name in failures:
        print(f"FAILED: {name}")
    passed = sum(not (result.failed or result.skip_reason) for result in results)
    print(f"{passed} passed, {len(failures)} failed")
    return 1 if failures or not passed else 0


def main(command: str, *arguments: str) -> int:
    if command == "summary":
        return summarise(Path(arguments[0]))

    label, path, status = arguments[0], Path(arguments[1]), arguments[2]
    results = read_meson(path) if command == "meson" else read_tap(path.read_text(errors="replace"))
    verdict = f"exit status {status}, after {len(results)} results"
    for result in with_verdict(results, verdict, status != "0" or not results):
        print(result.tap(label))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
