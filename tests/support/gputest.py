"""Runs test programs natively and under the shim, on the simulator or on a real GPU.

As a program:
    gputest.py compare|native|shim [NAME=VALUE]... PROGRAM [ARG]...
    gputest.py cases|native-cases [NAME=VALUE]... PROGRAM    every case of test_main(), as TAP

docs/simulator.md describes both uses.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

BUILD = Path(os.environ.get("GPUTEST_BUILD", "build")).resolve()
SHIM = Path(os.environ.get("GPUTEST_SHIM", BUILD / "shim/libgpualloc.so"))
DRIVER_DIR = BUILD / "tests/sim/driver"
RUNTIME_DIR = BUILD / "tests/sim/runtime"
REAL_GPU = os.environ.get("GPUTEST_REAL_GPU") == "1"
TIMEOUT = 120.0
SKIP_STATUS = 77

T = TypeVar("T")

# Programs run in sessions of their own, so a runner's timeout reaches them only through our exit.
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


class Skip(Exception):
    """The test cannot run here."""


def require_simulator() -> None:
    if REAL_GPU:
        raise Skip("needs the simulator")


def wait_until(condition: Callable[[], T], what: str = "a condition", timeout: float = 60) -> T:
    """Polls until the condition is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.01)
    return value


def environment(
    socket_dir: os.PathLike | str,
    shim: bool = True,
    env: Mapping[str, object] | None = None,
    driver: bool = True,
) -> dict[str, str]:
    """A program's whole environment. A None in `env` removes that variable.

    The shim is appended to env's LD_PRELOAD; to choose the order, name SHIM there yourself.
    """
    result = {k: v for k, v in os.environ.items() if not k.startswith("GPUALLOC_")}
    result["GPUALLOC_SOCKET_DIR"] = str(socket_dir)
    for name, value in (env or {}).items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = str(value)
    if not REAL_GPU:
        version = result.get("GPUSIM_VERSION")
        folders = [f"{DRIVER_DIR}-{version}" if version else DRIVER_DIR] if driver else []
        folders += [(env or {}).get("LD_LIBRARY_PATH"), RUNTIME_DIR]
        folders += [os.environ.get("LD_LIBRARY_PATH")]
        result["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)
    preload = result.get("LD_PRELOAD", "")
    if shim and str(SHIM) not in preload:
        result["LD_PRELOAD"] = f"{preload}:{SHIM}".lstrip(":")
    return result


@dataclass
class Result:
    command: list[str]
    returncode: int
    stdout: str
    stderr: str
    counts: dict[str, int]  # The simulator's, at a normal exit. Empty on a real GPU.

    def __str__(self) -> str:
        return (
            f"{shlex.join(self.command)} exited {self.returncode}\n"
            f"stdout:\n{self.stdout[-4000:]}\nstderr:\n{self.stderr[-4000:]}"
        )

    def check(self) -> Result:
        if self.returncode == SKIP_STATUS:
            raise Skip(self.stderr.strip())
        assert self.returncode == 0, str(self)
        return self


class Process:
    """A running program with a private socket folder. Leaving its `with` block kills it."""

    def __init__(
        self,
        command: Sequence[object],
        shim: bool = True,
        env: Mapping[str, object] | None = None,
        driver: bool = True,
        **popen_args: Any,
    ) -> None:
        self.command = [str(word) for word in command]
        self._scratch = tempfile.TemporaryDirectory(prefix="gputest-")
        self.folder = Path(self._scratch.name)
        self.env = environment(self.folder / "sockets", shim, env, driver)
        self.env.setdefault("GPUSIM_REPORT", str(self.folder / "counts"))
        self.socket_dir = Path(self.env.get("GPUALLOC_SOCKET_DIR", self.folder / "sockets"))
        self._unread = b""
        with open(self.folder / "stderr", "wb") as stderr:
            self.popen = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                **popen_args,
            )
        self.pid = self.popen.pid

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.popen.returncode is None:
            self._kill()
        with contextlib.suppress(BrokenPipeError), self.popen:
            pass
        self._scratch.cleanup()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def stderr(self) -> str:
        """What the program has written to stderr so far."""
        return (self.folder / "stderr").read_text(errors="replace")

    def send(self, line: str = "") -> None:
        self.popen.stdin.write(line.encode() + b"\n")
        self.popen.stdin.flush()

    def readline(self, timeout: float = TIMEOUT) -> str:
        """The next line of stdout, without its newline."""
        while b"\n" not in self._unread:
            ready = select.select([self.popen.stdout], [], [], timeout)[0]
            assert ready, f"no output from {self.command}\n{self.stderr()}"
            chunk = os.read(self.popen.stdout.fileno(), 65536)
            if not chunk:
                raise AssertionError(f"the output ended early: {self.finish().check()}")
            self._unread += chunk
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode(errors="replace")

    def socket_path(self) -> Path:
        """Waits for the control socket."""
        pattern = f"{self.pid}-*.sock"
        return wait_until(lambda: next(self.socket_dir.glob(pattern), None), "the control socket")

    def request(self, line: str) -> dict[str, Any]:
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIMEOUT)
            client.connect(str(self.socket_path()))
            client.sendall(line.encode() + b"\n")
            with client.makefile("rb") as reply:
                return json.loads(reply.readline())

    def stat(self, name: str, device: int = 0) -> int:
        """One statistic; device -1 is pinned memory."""
        reply = self.request("stats")
        if device < 0:
            return reply["pinned"][name]
        return {entry["device"]: entry for entry in reply["devices"]}[device]["stats"][name]

    def finish(self, timeout: float = TIMEOUT, stdin: str = "") -> Result:
        """Closes stdin and waits for the exit. The result's stdout is what was not yet read."""
        try:
            rest = self.popen.communicate(stdin.encode(), timeout)[0]
        except subprocess.TimeoutExpired:
            self._kill()
            raise AssertionError(f"{self.command} hung\n{self.stderr()}") from None
        stdout = (self._unread + rest).decode(errors="replace")
        return Result(self.command, self.popen.returncode, stdout, self.stderr(), self._counts())

    def _counts(self) -> dict[str, int]:
        """The report of this pid or, for a launcher that forks, the last one."""
        path = self.folder / "counts"
        lines = path.read_text().splitlines() if path.exists() else []
        reports = [json.loads(line) for line in lines]
        own = [report for report in reports if report["pid"] == self.pid]
        return (own or reports or [{}])[-1]


def run(
    command: Sequence[object],
    check: bool = True,
    timeout: float = TIMEOUT,
    stdin: str = "",
    **options: Any,
) -> Result:
    """Runs a program to its end, with Process's options. `check` wants status 0; 77 skips."""
    with Process(command, **options) as process:
        result = process.finish(timeout, stdin)
    return result.check() if check else result


def compare(command: Sequence[object], **options: Any) -> tuple[Result, Result]:
    """Runs natively, then under the shim. Status and stdout must be equal."""
    native = run(command, shim=False, **options)
    shimmed = run(command, shim=True, **options)
    same = (native.returncode, native.stdout) == (shimmed.returncode, shimmed.stdout)
    assert same, f"the runs differ\nnatively: {native}\nunder the shim: {shimmed}"
    return native, shimmed


def run_tap(tests: Iterable[tuple[str, Callable[[], object]]]) -> int:
    """Runs (name, function) pairs, prints TAP, and returns an exit status."""
    tests = list(tests)
    failed = False
    print(f"1..{len(tests)}", flush=True)
    for number, (name, test) in enumerate(tests, 1):
        try:
            test()
            print(f"ok {number} - {name}", flush=True)
        except Skip as skip:
            print(f"ok {number} - {name} # SKIP {' '.join(str(skip).split())}", flush=True)
        except Exception:
            failed = True
            print(f"not ok {number} - {name}", flush=True)
            print(f"{name}: {traceback.format_exc()}", file=sys.stderr, flush=True)
    return int(failed)


def main(namespace: Mapping[str, Any]) -> None:
    """main(globals()) runs a script's test_* functions as TAP; GPUTEST_ONLY is a regex of names."""
    only = os.environ.get("GPUTEST_ONLY", "")
    names = [name for name in namespace if name.startswith("test_") and re.search(only, name)]
    sys.exit(run_tap((name[len("test_") :], namespace[name]) for name in names))


def _command_line(words: list[str]) -> int:
    native = functools.partial(run, shim=False)
    single = {"compare": compare, "native": native, "shim": run}
    each_case = {"cases": compare, "native-cases": native}
    mode = words.pop(0) if words else ""
    env = {}
    while words and re.match(r"\w+=", words[0]):
        name, value = words.pop(0).split("=", 1)
        env[name] = value
    if not words or mode not in {**single, **each_case}:
        print(__doc__, file=sys.stderr)
        return 2
    if mode in each_case:
        names = native([*words, "--list"], env=env).stdout.split()
        test = functools.partial(each_case[mode], env=env)
        return run_tap((name, functools.partial(test, [*words, name])) for name in names)
    try:
        outcome = single[mode](words, env=env)
    except Skip as skip:
        print(skip, file=sys.stderr)
        return SKIP_STATUS
    last = outcome if isinstance(outcome, Result) else outcome[1]
    sys.stdout.write(last.stdout)
    sys.stderr.write(last.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(_command_line(sys.argv[1:]))
