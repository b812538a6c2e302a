"""Stoker on one GPU, beside the rates that other trainers publish for one H100 SXM. See docs/benchmarks.md."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from trainers import RunFailed, add_program_option, flags_of, pass_on_warnings, write_random_tokens

WARM_STEPS = 1
TIMED_STEPS = 3


@dataclass(frozen=True)
class Published:
    model: str
    length: int
    batch: int
    by: str
    tokens_per_s: dict[str, int]  # by precision
    settings: dict[str, object] = field(default_factory=dict)


NARROW_STATE: dict[str, object] = {"optimizer-state": "bf16"}
PUBLISHED = [
    Published("gpt2-124m", 1024, 64, "llm.c", {"bf16": 468_000}),
    Published("qwen2.5-0.5b", 1024, 512, "llmq", {"bf16": 149_000, "fp8": 164_000}, NARROW_STATE),
    Published("qwen2.5-1.5b", 1024, 512, "llmq", {"bf16": 58_900, "fp8": 73_000}, NARROW_STATE),
    Published("qwen2.5-7b", 1024, 512, "llmq", {"bf16": 13_850, "fp8": 19_200}, NARROW_STATE),
    Published("llama3-8b", 4096, 32, "NeMo Automodel", {"bf16": 12_473}, {"lora-rank": 8}),
]


def first_steps(command: list[str], metrics: Path, count: int) -> list[float]:
    """Their seconds. The run is then killed, since its last save could take more than the disk has."""
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors) as process:
            try:
                while process.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") >= count):
                    time.sleep(0.1)
                status = process.returncode
            finally:
                process.kill()
        errors.seek(0)
        said = errors.read()
    if status is not None:
        raise RunFailed.of_exit(status, said)
    pass_on_warnings(said)
    steps = [json.loads(line) for line in metrics.read_text().splitlines()[:count]]
    if any(step.get("skipped") for step in steps):
        raise RunFailed("a step's gradient was not finite")
    return [step["step_seconds"] for step in steps]


def rate_of(work: Published, precision: str, options: argparse.Namespace) -> float:
    model, length, batch = ("gpt2-tiny", 8, 1) if options.small else (work.model, work.length, work.batch)
    steps = WARM_STEPS + TIMED_STEPS
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as name:
        folder = Path(name)
        write_random_tokens(folder / "tokens.bin", steps * batch * length + 1, 64 if options.small else 50_000)
        settings = {"model": model, "data": folder / "tokens.bin", "out": folder / "run", "device": options.device}
        settings |= {"precision": precision, "seq-len": length, "batch-size": batch, "steps": 10**6, "lr": 1e-5}
        settings |= {"val-fraction": 0, "save-every": 0, **work.settings}
        command = [str(options.stoker), "train", *flags_of(settings)]
        seconds = first_steps(command, folder / "run/metrics.jsonl", steps)
    return batch * length / statistics.median(seconds[WARM_STEPS:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_program_option(parser)
    parser.add_argument("--models", nargs="+", choices=[work.model for work in PUBLISHED], help="default: all")
    parser.add_argument("--small", action="store_true", help="a rehearsal on the CPU with a tiny model, and no ratio")
    options = parser.parse_args()
    options.device = "cpu" if options.small else "cuda"
    all_ended = True
    print("| Model | Precision | Published tokens/s | By | Stoker | Ratio |\n|---|---|--:|---|--:|--:|")
    for work in PUBLISHED:
        if options.models and work.model not in options.models:
            continue
        for precision, published in work.tokens_per_s.items():
            try:
                rate = rate_of(work, precision, options)
                cells = "rehearsed |" if options.small else f"{rate:,.0f} | {rate / published:.2f}"
            except RunFailed as failure:
                cells = f"failed: {failure}"
                all_ended = False
            print(f"| `{work.model}` | `{precision}` | {published:,} | {work.by} | {cells} |", flush=True)
    return 0 if all_ended else 1


if __name__ == "__main__":
    sys.exit(main())
