#!/usr/bin/env python3
"""Runs whole programs with and without the shim, and prints TAP.

A group is a file of cases/ or of scripts/. With no name, every test runs.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
Test = tuple[str, Callable[[], object]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="build", help="a build folder made with -Dtests=true")
    parser.add_argument(
        "--real-driver", action="store_true", help="use the GPU; skip what needs the simulator"
    )
    parser.add_argument("--emulator", default="", help="a qemu-user command for the programs")
    parser.add_argument("--jobs", type=int, help="tests at once (default: 2; on a GPU, 1)")
    parser.add_argument("--list", action="store_true", help="print the tests' names")
    parser.add_argument("names", nargs="*", metavar="GROUP[/NAME]", help="NAME may be a prefix")
    return parser.parse_args()


def script_tests(wanted: Callable[[str], bool]) -> Iterator[Test]:
    for path in sorted((HERE / "scripts").glob("*.py")):
        if not wanted(path.stem):
            continue
        module = importlib.import_module(f"scripts.{path.stem}")
        for name, function in vars(module).items():
            if name.startswith("test_"):
                yield f"{path.stem}/{name[len('test_') :]}", function


def collect(names: list[str]) -> list[Test]:
    prefixes = tuple(name if "/" in name else f"{name}/" for name in names) if names else ("",)

    def wanted(group: str) -> bool:
        return not names or any(prefix.startswith(f"{group}/") for prefix in prefixes)

    tests = [*importlib.import_module("compiled").tests(wanted), *script_tests(wanted)]
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name, _ in tests):
            sys.exit(f"no test is named {prefix}; try --list")
    return [test for test in tests if test[0].startswith(prefixes)]


def attempt(test: Test) -> tuple[str, str]:
    """Returns the outcome, and the reason for any other than "passed"."""
    try:
        test[1]()
    except importlib.import_module("gputest").Skip as skip:
        return "skipped", " ".join(str(skip).split())
    except AssertionError as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "failed", f"{Path(place.filename).name}:{place.lineno}: {place.line}\n{error}"
    except Exception:
        return "failed", traceback.format_exc()
    return "passed", ""


def report(tests: list[Test], jobs: int) -> int:
    totals = dict.fromkeys(("passed", "failed", "skipped"), 0)
    print(f"1..{len(tests)}", flush=True)
    with ThreadPoolExecutor(jobs) as pool:
        for index, (outcome, reason) in enumerate(pool.map(attempt, tests)):
            totals[outcome] += 1
            line = f"ok {index + 1} - {tests[index][0]}"
            if outcome == "failed":
                line = "\n#   ".join([f"not {line}", *reason.splitlines()])
            elif outcome == "skipped":
                line += f" # SKIP {reason}"
            print(line, flush=True)
    print("# " + ", ".join(f"{count} {outcome}" for outcome, count in totals.items()))
    return int(totals["failed"] > 0)


def main() -> int:
    arguments = parse_arguments()
    # The modules below read these as they are imported.
    os.environ["GPUTEST_BUILD"] = arguments.build
    os.environ["GPUTEST_EMULATOR"] = arguments.emulator
    if arguments.real_driver:
        os.environ["GPUTEST_REAL_GPU"] = "1"
    sys.dont_write_bytecode = True
    sys.path.append(str(HERE.parent / "support"))

    tests = collect(arguments.names)
    if arguments.list:
        print("\n".join(name for name, _ in tests))
        return 0
    return report(tests, arguments.jobs or (1 if arguments.real_driver else 2))


if __name__ == "__main__":
    sys.exit(main())
