"""Checks what `finetune-minilm --record` wrote: the gradients against PyTorch's for the original
model, and the tuned file's outputs against ONNX Runtime's."""

import argparse
import sys
from pathlib import Path

import huggingface_hub
import onnx
import onnxruntime
import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor

EXPORTED = "Xenova/all-MiniLM-L6-v2"
ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
TOLERANCE = 1e-3


def part(record: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): own for key, own in record.items() if key.startswith(prefix)}


def ranking_loss(model: torch.nn.Module, batch: dict[str, Tensor]) -> Tensor:
    mask = batch["attention_mask"][..., None]
    means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    first, second = torch.nn.functional.normalize(means).chunk(2)
    return torch.nn.functional.cross_entropy(20 * first @ second.T, torch.arange(len(first)))


def gradient_of(weight: Tensor, model: torch.nn.Module) -> Tensor:
    """The exporter renames and transposes matrices, so they are found by their values."""
    for own in model.parameters():
        if torch.equal(own, weight):
            return own.grad
        if torch.equal(own.t(), weight):
            return own.grad.t()
    raise LookupError("a weight of the ONNX file is not in the original model")


def gradient_error(record: dict[str, Tensor]) -> float:
    model = transformers.AutoModel.from_pretrained(ORIGINAL, add_pooling_layer=False).eval()
    loss = ranking_loss(model, part(record, "input."))
    loss.backward()
    graph = onnx.load(huggingface_hub.hf_hub_download(EXPORTED, "onnx/model.onnx")).graph
    stored = {own.name: torch.tensor(onnx.numpy_helper.to_array(own)) for own in graph.initializer}
    ours = part(record, "gradient.")
    assert len(ours) == len(list(model.parameters())), "some weights have no gradient"
    theirs = {name: gradient_of(stored[name], model) for name in ours}
    # The gradient of a key's bias is zero but for rounding, so it is judged beside the others.
    floor = 1e-4 * max(own.norm() for own in theirs.values())
    errors = [
        (ours[name] - own).norm() / own.norm().clamp(min=floor) for name, own in theirs.items()
    ]
    return float(torch.stack([*errors, (record["loss"] / loss.detach() - 1).abs()]).max())


def output_error(record: dict[str, Tensor], tuned: Path) -> float:
    feed = {name: own.numpy() for name, own in part(record, "input.").items()}
    ((name, ours),) = part(record, "output.").items()
    theirs = torch.tensor(onnxruntime.InferenceSession(tuned).run([name], feed)[0])
    return float((ours - theirs).abs().max() / theirs.abs().max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("tuned", type=Path)
    args = parser.parse_args()
    record = load_file(args.record)
    errors = gradient_error(record), output_error(record, args.tuned)
    print(f"worst relative error: gradients {errors[0]:.1e}, tuned outputs {errors[1]:.1e}")
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
