"""Checks and times ONNX files beside ONNX Runtime: one from the hub, and those that each of PyTorch's
two exporters writes of a text, a vision and a speech model.

The ratio is ONNX Runtime's time over ours. Each file is run at several sizes, and `compiles` counts
the programs that all of those took.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import onnx
import onnxruntime
import torch
import transformers
from torch import Tensor

from cases.runner import ROOT, Mode, Runner

MEASURED_SECONDS = 1.0
FEWEST_CALLS = 5
# Of the largest output. Two sound orders of summing differ by about a tenth of this.
TOLERANCE = 1e-4

Feed = dict[str, Tensor]


def text(batch: int, length: int) -> Feed:
    lengths = torch.linspace(length, length // 2, batch).long()
    mask = (torch.arange(length) < lengths[:, None]).long()
    return {"input_ids": torch.randint(1000, 20000, (batch, length)), "attention_mask": mask}


def typed_text(batch: int, length: int) -> Feed:
    return text(batch, length) | {"token_type_ids": torch.zeros(batch, length).long()}


def images(batch: int, side: int) -> Feed:
    return {"pixel_values": torch.randn(batch, 3, side, side)}


def sound(batch: int, samples: int) -> Feed:
    return {"input_values": torch.randn(batch, samples)}


def spectra(batch: int, frames: int) -> Feed:
    return {"input_features": torch.randn(batch, 80, frames)}


@dataclass(frozen=True)
class Source:
    repository: str
    feed: Callable[[int, int], Feed]
    sizes: list[tuple[int, int]]
    # The dims after the batch that the export leaves open.
    open_dims: tuple[int, ...] = ()


TEXT_SIZES = [(8, 128), (1, 16), (32, 40)]
MINILM = Source("Xenova/all-MiniLM-L6-v2", typed_text, TEXT_SIZES)
EXPORTED = {
    "distilbert": Source("distilbert/distilbert-base-uncased", text, TEXT_SIZES, (1,)),
    "distilgpt2": Source("distilbert/distilgpt2", text, [(4, 128), (1, 24)], (1,)),
    "resnet50": Source("microsoft/resnet-50", images, [(4, 224), (1, 160)], (2, 3)),
    "dinov2": Source("facebook/dinov2-small", images, [(4, 224), (1, 224)]),
    "whisper": Source("openai/whisper-tiny", spectra, [(2, 3000), (1, 3000)]),
    "wav2vec2": Source("facebook/wav2vec2-base-960h", sound, [(2, 32000), (1, 48000)], (1,)),
}


# The linter's environment has no PyTorch, so it takes the base class for `Any`.
class Features(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, repository: str, names: list[str]) -> None:
        super().__init__()
        model = transformers.AutoModel.from_pretrained(repository, dtype=torch.float32)
        model.config.use_cache = False
        self.model = model.encoder if model.config.is_encoder_decoder else model
        self.names = names

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs))).last_hidden_state


def export(source: Source, uses_dynamo: bool, path: Path) -> None:
    feed = source.feed(*source.sizes[0])
    dims = {0: "batch"} | {dim: f"size{dim}" for dim in source.open_dims}
    shapes = (tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for _ in feed),)
    torch.onnx.export(
        Features(source.repository, list(feed)).eval(),
        tuple(feed.values()),
        path,
        input_names=list(feed),
        output_names=["features"],
        dynamo=uses_dynamo,
        verbose=False,
        **(
            {"dynamic_shapes": shapes}
            if uses_dynamo
            else {"dynamic_axes": dict.fromkeys(feed, dims)}
        ),
    )


def write_case(name: str, case: Path) -> None:
    """The model, and ONNX Runtime's answers at each size."""
    case.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    source, path = EXPORTED.get(name.split("-")[0], MINILM), case / "model.onnx"
    if source is MINILM:
        shutil.copyfile(huggingface_hub.hf_hub_download(source.repository, "onnx/model.onnx"), path)
    else:
        export(source, name.endswith("-dynamo"), path)
    session, largest = onnxruntime.InferenceSession(path), 0.0
    for number, size in enumerate(source.sizes):
        feed = {key: tensor.numpy() for key, tensor in source.feed(*size).items()}
        sides = {
            "input": [feed[port.name] for port in session.get_inputs()],
            "output": session.run(None, feed),
        }
        largest = max(largest, *(float(abs(output).max()) for output in sides["output"]))
        (folder := case / f"test_data_set_{number}").mkdir(exist_ok=True)
        for side, arrays in sides.items():
            for position, array in enumerate(arrays):
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(array), folder / f"{side}_{position}.pb"
                )
    (case / "data.json").write_text(json.dumps({"rtol": 0, "atol": TOLERANCE * largest}))


def time_peer_ms(case: Path) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, medians = onnxruntime.InferenceSession(case / "model.onnx", options), []
    for folder in sorted(case.glob("test_data_set_*")):
        feed = {
            port.name: onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"input_{position}.pb"))
            for position, port in enumerate(session.get_inputs())
        }
        times: list[float] = []
        # The first call warms up, and is not counted.
        while len(times[1:]) < FEWEST_CALLS or sum(times[1:]) < MEASURED_SECONDS:
            start = time.perf_counter()
            session.run(None, feed)
            times.append(time.perf_counter() - start)
        medians.append(1e3 * statistics.median(times[1:]))
    return medians


def measure(case: Path, runner: Runner, rounds: int) -> float | None:
    """Prints a line for the case, and gives the geometric mean of its ratios."""
    ours, theirs = [], []
    for _ in range(rounds):
        command = [*runner.command(Mode.JIT), "--onnx", "--bench", str(case)]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if done.returncode != 0:
            print(f"{case.name:24}failed", flush=True)
            return None
        ours.append(json.loads(done.stdout))
        theirs.append(time_peer_ms(case))
    best = [min(times) for times in zip(*([own["ms"] for own in run["sets"]] for run in ours))]
    ratios = [min(times) / own for times, own in zip(zip(*theirs), best)]
    ready = min(run["load_ms"] + run["sets"][0]["first_ms"] for run in ours)
    compiles = sum(own["compiles"] for own in ours[0]["sets"])
    sizes = ", ".join(f"{own:.1f} ms {ratio:.2f}" for own, ratio in zip(best, ratios))
    mean = statistics.geometric_mean(ratios)
    print(f"{case.name:24}{mean:6.2f}{ready:14.0f}{compiles:10}  {sizes}", flush=True)
    return mean


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=re.compile, default="", metavar="REGEX")
    add(
        "--cases",
        type=Path,
        default=ROOT / "target/onnx",
        metavar="DIR",
        help="where files are kept",
    )
    add("--rounds", type=int, default=2, help="the best of so many; with 0, only write the files")
    Runner.add_option(parser)
    args = parser.parse_args()
    exports = [f"{name}-{exporter}" for name in EXPORTED for exporter in ("script", "dynamo")]
    names = list(filter(args.only.search, ["minilm", *exports]))
    if not names:
        parser.error("--only matches no model")
    for name in names:
        if not (args.cases / name / "data.json").exists():
            write_case(name, args.cases / name)
    if args.rounds == 0:
        return 0

    runner = Runner.at_or_built(args.runner)
    print(
        f"{'':24}{'ratio':>6}{'load+first ms':>14}{'compiles':>10}  ours and the ratio at each size"
    )
    ratios = [measure(args.cases / name, runner, args.rounds) for name in names]
    measured = [ratio for ratio in ratios if ratio]
    if len(measured) < len(names):
        return 1
    print(f"geometric mean {statistics.geometric_mean(measured):.2f}, worst {min(measured):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
