"""Runs Stoker or PyTorch on a work, each in processes of its own, and times its steps."""

import argparse
import array
import contextlib
import dataclasses
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from works import BETAS, GRAD_CLIP, LEARNING_RATE, WEIGHT_DECAY, Work

BENCH = Path(__file__).resolve().parent
# PyTorch's ranks are all on this machine, whatever its name resolves to.
ENVIRONMENT = {**os.environ, "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}


class RunFailed(Exception):
    @classmethod
    def of_exit(cls, status: int, said: str) -> "RunFailed":
        return cls(f"exit status {status}\n{said[-2000:]}")


@dataclass(frozen=True)
class Machine:
    device: str
    precision: str
    threads: int  # of each rank


@dataclass(frozen=True)
class Measurement:
    tokens_per_s: float  # of the median timed step
    spread: float  # between the quartiles of the timed steps, as a share of the median
    first_step_seconds: float
    peak_bytes: int
    last_loss: float


def add_program_option(parser: argparse.ArgumentParser) -> None:
    def program(text: str) -> Path:
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text} does not exist; run scripts/build, or name the program")
        return Path(text).absolute()

    build = Path(os.environ.get("STOKER_BUILD", BENCH.parent / "build"))
    parser.add_argument("--stoker", type=program, default=str(build / "bin/stoker"), help="the program")


def flags_of(settings: Mapping[str, object]) -> list[str]:
    return [text for name, value in settings.items() if value is not None for text in (f"--{name}", str(value))]


def measure(work: Work, seconds: list[float], losses: list[float], peak_bytes: int) -> Measurement:
    if len(seconds) != work.steps or not all(math.isfinite(loss) for loss in losses):
        raise RunFailed(f"{len(seconds)} of {work.steps} steps ran, with the losses {losses}")
    low, median, high = statistics.quantiles(seconds[work.warm_steps :], method="inclusive")
    return Measurement(work.step_tokens / median, (high - low) / median, seconds[0], peak_bytes, losses[-1])


def pass_on_warnings(said: str) -> None:
    """A warning may tell of a slower fallback, and so explain the row that follows."""
    sys.stderr.writelines(line for line in said.splitlines(keepends=True) if line.startswith("warning:"))


def run(command: list[str]) -> tuple[str, int]:
    """The standard output of a command, and the peak resident bytes of its largest process."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=ENVIRONMENT)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        errors.seek(0)
        printed, said = output.read(), errors.read()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise RunFailed.of_exit(process.returncode, said)
    pass_on_warnings(said)
    return printed, usage.ru_maxrss * 1024


def write_random_tokens(path: Path, count: int, vocabulary: int) -> None:
    tokens = random.Random(0).choices(range(min(vocabulary, 1 << 16)), k=count)
    path.write_bytes(array.array("H", tokens).tobytes())


@contextlib.contextmanager
def folder_with_inputs(work: Work) -> Iterator[Path]:
    """A temporary folder that holds config.json and tokens.bin."""
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as name:
        folder = Path(name)
        write_random_tokens(folder / "tokens.bin", work.steps * work.step_tokens + 1, work.config["vocab_size"])
        (folder / "config.json").write_text(json.dumps(work.config))
        yield folder


def time_stoker(program: Path, work: Work, machine: Machine, layout: Mapping[str, int] | None = None) -> Measurement:
    with folder_with_inputs(work) as folder:
        settings = {
            "model": folder / "config.json",
            "data": folder / "tokens.bin",
            "out": folder / "run",
            **dataclasses.asdict(machine),
            "steps": work.steps,
            "batch-size": work.batch,
            "micro-batch": work.micro_batch,
            "seq-len": work.length,
            "lr": LEARNING_RATE,
            "schedule": "constant",
            "warmup-steps": 0,
            "beta1": BETAS[0],
            "beta2": BETAS[1],
            "weight-decay": WEIGHT_DECAY,
            "grad-clip": GRAD_CLIP,
            "val-fraction": 0,
            "save-every": 0,
            **(layout or {}),
        }
        _, peak_bytes = run([str(program), "train", "--no-shuffle", *flags_of(settings)])
        steps = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
        if machine.device == "cuda":
            peak_bytes = json.loads((folder / "run/summary.json").read_text())["memory"]["total"]
    return measure(work, [step["step_seconds"] for step in steps], [step["loss"] for step in steps], peak_bytes)


def time_pytorch(work: Work, machine: Machine, compiled: bool = False, ranks: int = 1) -> Measurement:
    with folder_with_inputs(work) as folder, ThreadPoolExecutor(ranks) as pool:
        job = {
            "work": dataclasses.asdict(work),
            "tokens": str(folder / "tokens.bin"),
            "device": "cuda" if machine.device == "cuda" else "cpu",
            "precision": machine.precision,
            "threads": machine.threads,
            "compiled": compiled,
            "ranks": ranks,
            "meeting": f"file://{folder}/meeting",
        }
        script = [sys.executable, str(BENCH / "torch_steps.py")]
        outcomes = list(pool.map(run, ([*script, json.dumps(job | {"rank": rank})] for rank in range(ranks))))
    result = json.loads(outcomes[0][0].splitlines()[-1])
    return measure(work, result["seconds"], result["losses"], result["gpu_bytes"] or max(peak for _, peak in outcomes))
