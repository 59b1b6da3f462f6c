"""Turns the benchmark driver's JSON into the tables and the chart of docs/performance.md.

    python3 benches/report.py RESULTS.json [CHART.svg]

The engines `ours` and `split` are cranegrad's. Every other is a peer.
"""

import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

OURS = {"ours": "`jit`", "split": "split"}
PEERS = {"eager": "eager", "inductor": "`torch.compile`", "jax": "JAX", "candle": "candle"}
GROUPS = {
    "model": {"mlp", "gpt", "lstm", "conv_block"},
    "small": {"tiny_mlp", "oscillators"},
}
COLOURS = {"ours": "#1f6fb2", "split": "#9cc3e4"}
LOSS = "#c0392b"


@dataclass
class Workload:
    name: str
    steps: dict[str, float]
    first_calls: dict[str, float]

    @property
    def group(self) -> str:
        return next((group for group, names in GROUPS.items() if self.name in names), "fusion")

    def ratio(self, engine: str) -> float:
        peers = [time for peer, time in self.steps.items() if peer not in OURS]
        return min(peers) / self.steps[engine]


def load(path: Path) -> list[Workload]:
    workloads = []
    for name, row in json.loads(path.read_text()).items():
        runs = {engine: run for engine, run in row.items() if engine != "ratio"}
        steps = {engine: run["median_ms"] for engine, run in runs.items()}
        first_calls = {engine: run["first_ms"] for engine, run in runs.items()}
        workloads.append(Workload(name, steps, first_calls))
    return workloads


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def print_tables(workloads: list[Workload]) -> None:
    labels = {
        engine: label for engine, label in (PEERS | OURS).items() if engine in workloads[0].steps
    }
    ours = [engine for engine in labels if engine in OURS]
    rows = [
        [own.group, f"`{own.name}`"]
        + [f"{own.steps[engine]:.3g} ({own.first_calls[engine]:,.0f})" for engine in labels]
        + [f"{own.ratio(engine):.2f}" for engine in ours]
        for own in workloads
    ]
    ratio_labels = [f"ratio, {labels[engine]}" for engine in ours]
    print_table(["group", "workload", *labels.values(), *ratio_labels], rows)

    rows = []
    for group in dict.fromkeys(own.group for own in workloads):
        for engine in ours:
            ratios = [own.ratio(engine) for own in workloads if own.group == group]
            figures = [statistics.geometric_mean(ratios), statistics.median(ratios), min(ratios)]
            rows.append([group, labels[engine], *(f"{figure:.2f}" for figure in figures)])
    print_table(["group", "mode", "geometric mean", "median", "worst"], rows)

    sooner = [own.first_calls["jax"] / own.first_calls["ours"] for own in workloads]
    print(f"The first call comes {statistics.geometric_mean(sooner):.1f} times sooner than JAX's.")


def chart(workloads: list[Workload]) -> str:
    """Bars on a logarithmic scale, which start at a ratio of 1. A loss points left, and is red."""
    top, pitch, origin, doubling = 56, 30, 250, 100
    bottom = top + pitch * len(workloads)

    def x(ratio: float) -> float:
        return origin + doubling * math.log2(ratio)

    def text(left: float, baseline: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left:.0f}" y="{baseline}" text-anchor="{anchor}">{words}</text>'

    parts = [text(10, 20, "The fastest peer's time over cranegrad's. Dark: jit. Light: split.")]
    for tick in [0.5, 1, 2, 4, 8, 16]:
        colour = "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick):.0f} {top - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(tick), top - 12, f"{tick}×", "middle"))
    for number, own in enumerate(workloads):
        y = top + pitch * number
        parts.append(text(10, y + 16, own.name))
        for bar, engine in enumerate(engine for engine in OURS if engine in own.steps):
            ratio, upper = own.ratio(engine), y + 12 * bar
            left, right = sorted([origin, x(ratio)])
            colour = COLOURS[engine] if ratio >= 1 else LOSS
            parts.append(
                f'<path d="M{left:.0f} {upper}H{right:.0f}v11H{left:.0f}" fill="{colour}"/>'
            )
            parts.append(text(right + 4, upper + 10, f"{ratio:.2f}"))
    size = f'width="720" height="{bottom + 8}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    workloads = load(Path(sys.argv[1]))
    print_tables(workloads)
    if len(sys.argv) == 3:
        Path(sys.argv[2]).write_text(chart(workloads), encoding="utf-8")


if __name__ == "__main__":
    main()
