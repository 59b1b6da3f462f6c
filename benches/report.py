"""Turns the results of compare.py into the tables and the chart of docs/performance.md."""

import argparse
import math
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from cases.runner import ROOT, Mode
from peers import Peer
from results import Engine, Results, Row
from workloads import GROUP_OF

PAGE = ROOT / "docs/performance.md"
CHART = ROOT / "docs/speed.svg"
LABELS: dict[Engine, str] = {
    Peer.INDUCTOR: "`torch.compile`",
    Peer.JAX: "JAX",
    Peer.ORT: "ONNX Runtime",
    Mode.JIT: "`jit`",
}
COLOURS = {Mode.JIT: "#1f6fb2", Mode.SPLIT: "#9cc3e4"}
LOSS = "#c0392b"


def label(engine: Engine) -> str:
    return LABELS.get(engine, engine)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def time_cell(row: Row, engine: Engine) -> str:
    timing = row.timings.get(engine)
    if timing is None:
        return ""
    step = f"{timing.median_ms:.3g}" if timing.median_ms < 100 else f"{timing.median_ms:,.0f}"
    return f"{step} ({timing.first_ms:,.0f})"


def workload_table(results: Results) -> str:
    ratio_labels = [f"ratio, {label(mode)}" for mode in results.modes]
    rows = []
    for row in results.rows:
        times = [time_cell(row, engine) for engine in results.engines]
        ratios = [f"{row.ratio(mode):.2f}" for mode in results.modes]
        rows.append([GROUP_OF[row.name], f"`{row.name}`", *times, *ratios])
    return table(["group", "workload", *map(label, results.engines), *ratio_labels], rows)


def group_table(results: Results) -> str:
    rows = []
    for summary in results.summaries():
        figures = [f"{own:.2f}" for own in (summary.geometric_mean, summary.median, summary.worst)]
        rows.append([summary.group, label(summary.mode), *figures])
    return table(["group", "mode", "geometric mean", "median", "worst"], rows)


def section(results: Results) -> str:
    parts = [
        f"{results.machine}. {results.setting}.",
        workload_table(results),
        group_table(results),
    ]
    pairs = [(row.timings.get(Peer.JAX), row.timings.get(Mode.JIT)) for row in results.rows]
    if sooner := [jax.first_ms / ours.first_ms for jax, ours in pairs if jax and ours]:
        mean = statistics.geometric_mean(sooner)
        parts.append(f"The first call comes {mean:.1f} times sooner than JAX's, in geometric mean.")
    return "\n\n".join(parts)


def chart(results: Results, machine: str) -> str:
    """Bars on a logarithmic scale, which start at a ratio of 1. A loss points left, and is red."""
    top, pitch, origin, doubling = 56, 30, 250, 100
    bottom = top + pitch * len(results.rows)

    def x(ratio: float) -> float:
        return origin + doubling * math.log2(ratio)

    def text(left: float, baseline: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{left:.0f}" y="{baseline}" text-anchor="{anchor}">{words}</text>'

    title = f"{machine}: the fastest peer's time over cranegrad's."
    if Mode.SPLIT in results.modes:
        title += " Dark: jit. Light: split."
    parts = [text(10, 20, title)]
    for tick in [0.5, 1, 2, 4, 8, 16]:
        colour = "#000" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x(tick):.0f} {top - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(tick), top - 12, f"{tick}×", "middle"))
    for number, row in enumerate(results.rows):
        y = top + pitch * number
        parts.append(text(10, y + 16, row.name))
        for bar, mode in enumerate(COLOURS):
            if mode in row.timings and (ratio := row.ratio(mode)):
                upper = y + 12 * bar
                left, right = sorted([origin, x(ratio)])
                colour = COLOURS[mode] if ratio >= 1 else LOSS
                outline = f"M{left:.0f} {upper}H{right:.0f}v11H{left:.0f}"
                parts.append(f'<path d="{outline}" fill="{colour}"/>')
                parts.append(text(right + 4, upper + 10, f"{ratio:.2f}"))
    size = f'width="720" height="{bottom + 8}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def replace_section(heading: str, text: str) -> None:
    page = PAGE.read_text(encoding="utf-8")
    found = re.search(rf"^### {re.escape(heading)}\n(.*?)^#", page, re.MULTILINE | re.DOTALL)
    if found is None:
        sys.exit(f"{PAGE} has no section `### {heading}`")
    PAGE.write_text(f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("results", type=Path, nargs="?", default=ROOT / "target/results.json")
    add("--section", metavar="HEADING", help="replace that machine's section, and print nothing")
    add("--chart", type=Path, nargs="?", const=CHART, help="draw it, by default in docs/speed.svg")
    args = parser.parse_args()

    results = Results.load(args.results)
    if unknown := [row.name for row in results.rows if row.ratio(results.modes[0]) is None]:
        sys.exit(f"an engine failed or no peer ran, so there is no ratio for {', '.join(unknown)}")
    if args.section:
        replace_section(args.section, section(results))
    else:
        print(section(results))
    if args.chart:
        args.chart.write_text(chart(results, args.section or results.machine), encoding="utf-8")


if __name__ == "__main__":
    main()
