"""The results of compare.py, their file, and the ratios that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cases.runner import Mode, Timing
from peers import Peer
from workloads import GROUP_OF, Group

FORMAT_VERSION = 1

Engine = Peer | Mode
ENGINES: dict[str, Engine] = {engine.value: engine for engine in (*Peer, *Mode)}


@dataclass(frozen=True)
class Row:
    """A workload's timings. An engine that failed has `None`, and one that skips it is absent."""

    name: str
    timings: dict[Engine, Timing | None]

    @property
    def has_failure(self) -> bool:
        return None in self.timings.values()

    def ratio(self, mode: Mode) -> float | None:
        """The fastest peer's time over ours. It is unknown if any engine failed."""
        times = {engine: timing.median_ms for engine, timing in self.timings.items() if timing}
        peers = [time for engine, time in times.items() if isinstance(engine, Peer)]
        return min(peers) / times[mode] if peers and not self.has_failure else None


@dataclass(frozen=True)
class Summary:
    group: Group
    mode: Mode
    geometric_mean: float
    median: float
    worst: float


@dataclass(frozen=True)
class Results:
    machine: str
    # The commit, the versions and the options.
    setting: str
    rows: list[Row] = field(default_factory=list)

    @property
    def engines(self) -> list[Engine]:
        timed = {engine for row in self.rows for engine in row.timings}
        return [engine for engine in ENGINES.values() if engine in timed]

    @property
    def modes(self) -> list[Mode]:
        return [engine for engine in self.engines if isinstance(engine, Mode)]

    def summaries(self) -> list[Summary]:
        """A group with an unknown ratio has none, since leaving a workload out could flatter it."""
        summaries = []
        for group in Group:
            for mode in self.modes:
                ratios = [row.ratio(mode) for row in self.rows if GROUP_OF[row.name] is group]
                known = [ratio for ratio in ratios if ratio is not None]
                if known and len(known) == len(ratios):
                    mean, median = statistics.geometric_mean(known), statistics.median(known)
                    summaries.append(Summary(group, mode, mean, median, min(known)))
        return summaries

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": FORMAT_VERSION} | asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text())
        if saved.get("version") != FORMAT_VERSION:
            raise SystemExit(f"{path}: not results of compare.py in version {FORMAT_VERSION}")
        results = Results(saved["machine"], saved["setting"])
        for row in saved["rows"]:
            timings = {
                ENGINES[engine]: Timing(**timing) if timing else None
                for engine, timing in row["timings"].items()
            }
            results.rows.append(Row(row["name"], timings))
        return results
