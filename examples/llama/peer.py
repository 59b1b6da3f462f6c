"""The step of `llama --bench tune` in PyTorch eager, with `transformers` and `peft`."""

import argparse
import resource
import statistics
import time

import peft
import torch
import torch.nn.functional as F
import transformers

TIMED_RUNS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--rank", type=int, default=8)
    args = parser.parse_args()

    base = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    targets = ["q_proj", "k_proj", "v_proj", "o_proj"]
    adapter = peft.LoraConfig(r=args.rank, lora_alpha=2 * args.rank, target_modules=targets)
    model = peft.get_peft_model(base, adapter)
    optimiser = torch.optim.AdamW([own for own in model.parameters() if own.requires_grad], 1e-3)
    rows = torch.randint(0, base.config.vocab_size, (args.batch, args.length + 1))

    times = []
    for _ in range(1 + TIMED_RUNS):
        start = time.perf_counter()
        logits = model(rows[:, :-1], use_cache=False).logits
        F.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).backward()
        del logits
        optimiser.step()
        optimiser.zero_grad()
        times.append(time.perf_counter() - start)
    print(f"median run: {1e3 * statistics.median(times[1:]):.0f} ms")
    print(f"peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")


if __name__ == "__main__":
    main()
