"""Times several builds of one workload against each other, to about 1% on a noisy machine.

This is the method of `rbolt pgo -time-together`, for builds that any tool has made. All of them start together on one
core and take turns, so whatever slows the machine slows them alike. Each round uses fresh copies, because a file keeps
its physical pages, and with them its luck in the caches. A workload must stay in its process group.
"""

import math
import os
import random
import select
import shutil
import signal
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TURN_SECONDS = 0.02
LEAST_ROUNDS = 3
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The coefficients of a series in 1 / (degrees of freedom) for the 97.5% quantile of Student's distribution.
STUDENT_SERIES = (1.96, 2.37, 2.82, 2.56, 1.59)


class TimingError(Exception):
    """A build failed, or did not print what the first one printed."""

    def __init__(self, binary: Path, what: str) -> None:
        super().__init__(f"{binary} {what}")
        self.binary = binary


@dataclass
class Ratio:
    """The geometric mean of the rounds' ratios, and half the width of its 95% confidence interval."""

    mean: float
    margin: float

    @staticmethod
    def of(seconds: Sequence[float], baseline: Sequence[float]) -> "Ratio":
        logs = [math.log(own / base) for own, base in zip(seconds, baseline, strict=True)]
        quantile = sum(term / (len(logs) - 1) ** power for power, term in enumerate(STUDENT_SERIES))
        mean = math.exp(statistics.fmean(logs))
        return Ratio(mean, mean * quantile * statistics.stdev(logs) / math.sqrt(len(logs)))

    def __str__(self) -> str:
        return f"{self.mean:.3f} ± {self.margin:.3f}"


def start(script: Path, copy: Path, core: int) -> int:
    """Starts `script copy` in a process group of its own, stopped. Its output goes to a file beside `copy`."""
    if pid := os.fork():
        os.waitpid(pid, os.WUNTRACED)
        return pid
    try:
        os.setpgid(0, 0)
        os.sched_setaffinity(0, {core})
        # Python ignores this signal, and the workload would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(copy.with_name("stdout"), os.O_WRONLY | os.O_CREAT, 0o600), 1)
        # A workload that is killed cannot remove its own temporary files.
        os.environ["TMPDIR"] = str(copy.parent)
        os.kill(os.getpid(), signal.SIGSTOP)
        os.execv(script, (script, copy))
    finally:
        os._exit(127)


def run_round(script: Path, binaries: Sequence[Path], turns: Sequence[float], core: int) -> list[float]:
    """Runs a fresh copy of each build to its end, in turns of these lengths, and gives each one's CPU time."""
    seconds = [0.0] * len(binaries)
    # For the index of each build that has not ended: its PID, and a descriptor that is readable once it has.
    running: dict[int, tuple[int, int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        # A workload that drops root, as postgres does, must still reach its temporary files.
        os.chmod(folder, 0o711)
        # The paths have one length, because that moves the program's stack.
        copies = [Path(folder, f"{index:03}", "prog") for index in range(len(binaries))]
        try:
            for index in random.sample(range(len(binaries)), len(binaries)):
                copies[index].parent.mkdir()
                copies[index].parent.chmod(0o711)
                shutil.copy(binaries[index], copies[index])
                with copies[index].open("rb") as file:
                    os.fsync(file.fileno())
                pid = start(script, copies[index], core)
                running[index] = pid, os.pidfd_open(pid)
            while running:
                for index, (pid, ended) in random.sample(list(running.items()), len(running)):
                    os.killpg(pid, signal.SIGCONT)
                    if not select.select([ended], [], [], turns[index])[0]:
                        os.killpg(pid, signal.SIGSTOP)
                        continue
                    os.close(running.pop(index)[1])
                    _, status, usage = os.wait4(pid, 0)
                    if status:
                        raise TimingError(binaries[index], f"ended with status {os.waitstatus_to_exitcode(status)}")
                    seconds[index] = usage.ru_utime + usage.ru_stime
        finally:
            for pid, ended in running.values():
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                os.close(ended)
        printed = [copy.with_name("stdout").read_bytes() for copy in copies]
    for binary, text in zip(binaries, printed, strict=True):
        if text != printed[0]:
            raise TimingError(binary, f"does not print what {binaries[0]} prints")
    return seconds


def unwind(number: int, _frame: object) -> None:
    """Exits through the clean-up code, which a second signal must not cut short."""
    for ending in ENDING_SIGNALS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def time_together(script: Path, binaries: Sequence[Path], rounds: int) -> list[list[float]]:
    """Gives, for each build, the CPU time of `script BUILD` in each round. It uses the last core that is allowed."""
    for ending in ENDING_SIGNALS:
        signal.signal(ending, unwind)
    core = max(os.sched_getaffinity(0))
    turns = [TURN_SECONDS] * len(binaries)
    results: list[list[float]] = []
    # A slower build gets longer turns, so that all end together. An extra first round shows how long.
    for _ in range(rounds + 1):
        results.append(run_round(script, binaries, turns, core))
        turns = [TURN_SECONDS * seconds / min(results[-1]) for seconds in results[-1]]
    return [list(column) for column in zip(*results[1:], strict=True)]
