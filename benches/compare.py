"""Times cranegrad beside PyTorch eager, torch.compile, JAX, ONNX Runtime and candle.

Each workload is written as a suite of one case, with PyTorch eager's answers. The engines then take
turns on it, each in a process of its own that first checks its results. A time is the best of the
rounds' medians, and the first call is that of the first round.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import torch

import workloads
from cases.runner import ROOT, TUNED_ALLOCATOR, Mode, Runner, Timing, cargo_build, time_suite
from cases.suite import write_suite
from peers import Peer
from peers.in_torch import record_workload
from results import Engine, Results, Row
from workloads import GROUP_OF, Group
from workloads.workload import Workload

BENCHES = ROOT / "benches"
# The name and the Python package of each peer whose version is reported.
PACKAGES = {
    Peer.EAGER: ("PyTorch", "torch"),
    Peer.INDUCTOR: ("PyTorch", "torch"),
    Peer.JAX: ("JAX", "jax"),
    Peer.ORT: ("ONNX Runtime", "onnxruntime"),
}


@dataclass(frozen=True)
class Comparison:
    runner: Runner
    modes: list[Mode]
    peers: list[Peer]
    candle: Path | None
    baseline: Runner | None
    rounds: int
    scale: float
    vary: int
    inductor_cache: Path

    def takes(self, peer: Peer, name: str, workload: Workload) -> bool:
        is_on_cpu = self.runner.device == "cpu"
        if peer is Peer.ORT:
            return is_on_cpu and workload.is_served
        if peer is Peer.CANDLE:
            return is_on_cpu and GROUP_OF[name] is not Group.NETWORK
        return True

    def time(self, engine: Engine, suite: Path) -> Timing | None:
        if isinstance(engine, Mode):
            return self.runner.time(suite, engine)
        if engine is Peer.BASELINE and self.baseline:
            return self.baseline.time(suite, self.modes[0])
        environment = os.environ | TUNED_ALLOCATOR
        if engine is Peer.CANDLE:
            return time_suite([str(self.candle)], suite, environment)
        environment |= {
            "PYTHONPATH": str(BENCHES),
            "TORCHINDUCTOR_CACHE_DIR": str(self.inductor_cache),
            "JAX_PLATFORMS": self.runner.device,
            "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        }
        options = [f"--scale={self.scale}", f"--vary={self.vary}", f"--device={self.runner.device}"]
        return time_suite([sys.executable, "-m", "peers", *options, engine], suite, environment)

    def row(self, name: str, folder: Path) -> Row:
        workload = workloads.build(name, self.scale, self.vary)
        suite = write_suite(folder, name, [record_workload(name, workload)])
        peers = [peer for peer in self.peers if self.takes(peer, name, workload)]
        engines: list[Engine] = [*peers, *self.modes]
        rounds = [[self.time(engine, suite) for engine in engines] for _ in range(self.rounds)]
        return Row(name, {engine: best(own) for engine, own in zip(engines, zip(*rounds))})


def best(rounds: tuple[Timing | None, ...]) -> Timing | None:
    timings = [timing for timing in rounds if timing]
    if len(timings) < len(rounds):
        return None
    return replace(timings[0], median_ms=min(timing.median_ms for timing in timings))


def build_candle() -> Path:
    manifest, target = BENCHES / "peers/candle/Cargo.toml", ROOT / "target/candle-peer"
    options = [f"--manifest-path={manifest}", f"--target-dir={target}"]
    return cargo_build(*options, rustflags="-C target-cpu=native")["candle-peer"]


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def describe_machine(device: str) -> str:
    cores = f"{torch.get_num_threads()} cores of {torch.cpu.get_capabilities()['cpu_name']}"
    return cores if device == "cpu" else f"{device}, with {cores}"


def describe_setting(args: argparse.Namespace, peers: list[Peer]) -> str:
    parts = ["A runner that was built beforehand"]
    if args.runner is None:
        commit = output_of("git", "describe", "--always", "--dirty", "--exclude=*")
        parts = [f"Commit {commit}", f"Rust {output_of('rustc', '--version').split()[1]}"]
    packages = dict(PACKAGES[peer] for peer in peers if peer in PACKAGES)
    parts += [f"{name} {version(package)}" for name, package in packages.items()]
    if (args.scale, args.vary, args.rounds) != (1, 0, 2):
        parts.append(f"`--scale {args.scale} --vary {args.vary} --rounds {args.rounds}`")
    return ", ".join(parts)


def print_row(row: Row, engines: list[Engine], modes: list[Mode]) -> None:
    cells = dict.fromkeys(engines, "")
    for engine, timing in row.timings.items():
        cells[engine] = f"{timing.median_ms:.3f} ({timing.first_ms:.0f})" if timing else "failed"
    ratios = [f"{ratio:.2f}" for mode in modes if (ratio := row.ratio(mode))]
    times = "".join(f"{cell:>18}" for cell in cells.values())
    print(f"{row.name:24}{times} ", *ratios, flush=True)


def names(text: str) -> list[str]:
    wanted = set(text.split(","))
    if unknown := wanted - {*GROUP_OF, *Group}:
        raise argparse.ArgumentTypeError(f"no workload or group is named {', '.join(unknown)}")
    return [name for name, group in GROUP_OF.items() if name in wanted or group in wanted]


def peers(text: str) -> list[Peer]:
    chosen = [Peer(name) for name in text.split(",") if name]
    if Peer.BASELINE in chosen:
        raise argparse.ArgumentTypeError("give the baseline's path with --baseline")
    return chosen


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    groups = ",".join(Group)
    add("--only", type=names, default=groups, help=f"workloads or groups; by default {groups}")
    add("--peers", type=peers, default="eager,inductor,jax,ort", help="these, fewer, or candle too")
    add("--modes", type=Mode.parse_list, default="jit,split", help="cranegrad's; tape is another")
    add("--baseline", type=Path, metavar="RUNNER", help="the only peer, in the first mode alone")
    add("--rounds", type=int, default=2)
    add("--vary", type=int, default=0, metavar="SEED", help="moves each size by up to 30%%")
    add("--scale", type=float, default=1, help="multiplies the sizes that --vary moves")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add(
        "--keep-cache", type=Path, metavar="DIR", help="torch.compile's; by default it starts empty"
    )
    add("--write", type=Path, metavar="DIR", help="only write the suites there, for profiling")
    add("--json", type=Path, default=ROOT / "target/results.json", help="where the results go")
    Runner.add_option(parser)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.baseline:
        args.peers, args.modes = [Peer.BASELINE], args.modes[:1]
    return args


def compare(args: argparse.Namespace, scratch: Path) -> Results:
    comparison = Comparison(
        runner=Runner.at_or_built(args.runner, args.device),
        modes=args.modes,
        peers=args.peers,
        candle=build_candle() if Peer.CANDLE in args.peers else None,
        baseline=Runner(args.baseline.resolve(), args.device) if args.baseline else None,
        rounds=args.rounds,
        scale=args.scale,
        vary=args.vary,
        inductor_cache=(args.keep_cache or scratch / "inductor").resolve(),
    )
    results = Results(describe_machine(args.device), describe_setting(args, args.peers))
    engines = [*args.peers, *args.modes]
    header = "".join(f"{engine:>18}" for engine in engines)
    print(f"{'step ms (first call ms)':24}{header}  fastest peer / ours", flush=True)
    for name in args.only:
        results.rows.append(comparison.row(name, scratch))
        print_row(results.rows[-1], engines, args.modes)
        results.save(args.json)
    return results


def main() -> int:
    args = parse_arguments()
    if args.write:
        for name in args.only:
            workload = workloads.build(name, args.scale, args.vary)
            write_suite(args.write, name, [record_workload(name, workload)])
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        results = compare(args, Path(scratch))
    for summary in results.summaries():
        print(
            f"{summary.group}, {summary.mode}: geometric mean {summary.geometric_mean:.2f}, "
            f"median {summary.median:.2f}, worst {summary.worst:.2f}"
        )
    return 1 if any(row.has_failure for row in results.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
