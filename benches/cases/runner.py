"""Builds and calls the conformance runner, and any program that times a suite as it does."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Makes glibc keep freed pages, as a tuned allocator would. Without it, JAX is up to 4 times slower.
# Only the peers get it, as cranegrad has to work with whichever allocator its host has.
TUNED_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_ARENA_MAX": "1",
}


class Mode(StrEnum):
    JIT = auto()
    SPLIT = auto()
    TAPE = auto()
    CHECKED = auto()
    INTERPRETER = auto()

    @staticmethod
    def parse_list(text: str) -> list["Mode"]:
        return [Mode(name) for name in text.split(",")]


@dataclass(frozen=True)
class Timing:
    # Tracing, compiling and the first step.
    first_ms: float
    median_ms: float
    # Only the conformance runner counts memory.
    peak_mb: float | None = None


class Crashed(Exception):
    """The runner did not get to the end of a suite."""


def cargo_build(*args: str, rustflags: str | None = None) -> dict[str, Path]:
    """Builds with optimisation, and returns each program by its name."""
    command = ["cargo", "build", "--release", "--locked", *args]
    command.append("--message-format=json-render-diagnostics")
    environment = os.environ | ({"RUSTFLAGS": rustflags} if rustflags else {})
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True)
    return {
        message["target"]["name"]: Path(message["executable"])
        for message in map(json.loads, done.stdout.splitlines())
        if message.get("executable")
    }


def time_suite(
    command: Sequence[str], suite: Path, environment: Mapping[str, str]
) -> Timing | None:
    """Runs a program that checks a suite's results and then prints a timing as a line of JSON.

    If it fails or its results are wrong, this says so and returns `None`.
    """
    command = [*command, str(suite)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(f"failed or wrong: {shlex.join(command)}\n{done.stderr[-400:]}", file=sys.stderr)
        return None
    answer = json.loads(done.stdout.splitlines()[-1])
    return Timing(answer["first_ms"], answer["median_ms"], answer.get("peak_mb"))


def failures_in(output: str) -> dict[str, str] | None:
    """The message of each case that the runner failed, by its id, if it got to the end."""
    if not re.search(r"^\d+ passed, \d+ failed$", output, re.MULTILINE):
        return None
    return dict(re.findall(r"^FAIL (\S+): (.*)$", output, re.MULTILINE))


@dataclass(frozen=True)
class Runner:
    path: Path
    device: str = "cpu"

    @staticmethod
    def add_option(parser: argparse.ArgumentParser) -> None:
        text = "a conformance runner that is already built; by default, cargo builds one"
        parser.add_argument("--runner", type=Path, metavar="PATH", help=text)

    @staticmethod
    def at_or_built(path: Path | None, device: str = "cpu") -> "Runner":
        path = path or cargo_build("--package", "conformance")["conformance"]
        return Runner(path.resolve(), device)

    def command(self, mode: Mode) -> list[str]:
        return [str(self.path), "--mode", mode, "--device", self.device]

    def time(self, suite: Path, mode: Mode) -> Timing | None:
        untuned = {name: value for name, value in os.environ.items() if name not in TUNED_ALLOCATOR}
        return time_suite([*self.command(mode), "--bench"], suite, untuned)

    def failures(self, suites: Sequence[Path], mode: Mode, timeout: float) -> dict[str, str]:
        """The message of each case that fails, by its id."""
        command = [*self.command(mode), *map(str, suites)]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=timeout, check=False
            )
        except subprocess.TimeoutExpired:
            raise Crashed(f"no end after {timeout} s") from None
        if (failures := failures_in(done.stdout)) is None:
            raise Crashed(f"exit status {done.returncode}: {done.stderr[-300:]}")
        return failures
