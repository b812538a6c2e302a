"""The steps of scripts/gpu-check. Each returns its part of the report, or raises Failed or Skipped."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_context import SMALL_MODELS, Context, Failed, Skipped

# With enough layers for four stages, and enough heads for tensor and context ranks at once.
MODEL_FOR_RANKS = SMALL_MODELS["qwen3"] | {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2}
# Each runs where there are that many GPUs.
LAYOUTS = [
    (2, "--zero 0"),
    (2, "--zero 3"),
    (2, "--tp 2 --sequence-parallel"),
    (2, "--pp 2 --virtual-stages 2"),
    (2, "--cp 2 --zero 1"),
    (4, "--tp 2 --cp 2 --zero 3"),
    (8, "--tp 2 --pp 2 --zero 2"),
]
# Each format with an optimizer, and the share of the gradient's norm by which two devices may differ in it.
FORMATS = [
    ("tf32", "--optimizer muon", 0.005),
    ("fp16", "--optimizer-state bf16", 0.01),
    ("bf16", "--optimizer muon --optimizer-state int8", 0.03),
    ("fp8", "--optimizer-state int8", 0.1),
    ("mxfp8", "", 0.1),
    ("nvfp4", "", 0.25),
]
LACKS_FORMAT = "does not have that format"


def describe_card(context: Context) -> str:
    query = "--query-gpu=name,compute_cap,driver_version,memory.total,memory.used,power.limit,clocks.max.sm"
    return context.run([context.tool("nvidia-smi"), query, "--format=csv"])


def verdict(report: Any, summary: str) -> str:
    faults = [f"{c['op']} {c['type']} {c['shape']}: {c['reason']}" for c in report["cases"] if not c["passed"]]
    if "reason" in report["ceilings"]:
        faults.append(f"ceilings: {report['ceilings']['reason']}")
    if faults:
        raise Failed("\n".join([summary, f"{len(faults)} failed:", *faults[:20]]))
    return summary


def check_ops(context: Context) -> str:
    """In parts, since cuDNN compiles a kernel on the host for each case of attention."""

    def check_part(part: int) -> Any:
        name = "ops" if context.jobs == 1 else f"ops-{part}"
        flags = ["--op", "norm"] if context.small else []
        return context.check(name, *flags, STOKER_CHECK_PART=f"{part}/{context.jobs}")

    with ThreadPoolExecutor(context.jobs) as pool:
        reports = list(pool.map(check_part, range(1, context.jobs + 1)))
    whole = next((report for report in reports if "reason" in report["ceilings"]), reports[0])
    whole["cases"] = [case for report in reports for case in report["cases"]]
    return verdict(whole, f"{sum(report['passed'] for report in reports)} cases passed on the {whole['device_name']}")


def figures_in(out: Path) -> list[float]:
    """The loss and the gradient norm of each step, in turn."""
    steps = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return [step[name] for step in steps for name in ("loss", "grad_norm")]


def train_small(context: Context, model: str, *flags: str, order: int) -> tuple[list[float], bytes]:
    """The loss and the gradient norm of each step, and the final weights."""
    out = context.scratch / "".join([model, *flags])
    # Only over several tiles of keys can the order of attention's sums show. On the stand-in, `order` is that of the
    # warps and blocks.
    context.run(context.training(model, out, *flags, length=512), STOKER_CUDA_HOST_SEED=str(order))
    return figures_in(out), (out / "model" / "model.safetensors").read_bytes()


def compare_graphs(context: Context) -> str:
    lines = []
    for model in SMALL_MODELS:
        replayed, replayed_weights = train_small(context, model, "--graphs", "--deterministic", order=0)
        launched, launched_weights = train_small(context, model, "--no-graphs", "--deterministic", order=1)
        if replayed != launched:
            raise Failed(f"{model}: loss and gradient norm differ\nwith graphs: {replayed}\nwithout: {launched}")
        if replayed_weights != launched_weights:
            raise Failed(f"{model}: the weights differ")
        lines.append(f"{model}: the same bits with and without graphs, over {len(replayed) // 2} steps")

        unordered, _ = train_small(context, model, "--graphs", "--no-deterministic", order=2)
        # Another order of the sums changes roundings to bf16, each by up to 2^-8, and a loss averages them out.
        pairs = list(zip(unordered, replayed, strict=True))
        for name, values, tolerance in [("loss", pairs[0::2], 2**-8), ("gradient norm", pairs[1::2], 2**-6)]:
            if not all(math.isclose(got, wanted, rel_tol=tolerance) for got, wanted in values):
                raise Failed(f"{model}: the {name} strays with --no-deterministic\nwith it and without: {values}")
        stray = max(abs(got / wanted - 1) for got, wanted in pairs)
        lines.append(f"{model}: with --no-deterministic, loss and gradient norm are within {stray:.2g} of their size")
    return "\n".join(lines)


def compare_formats(context: Context) -> str:
    def train(precision: str, flags: str, device: str) -> list[float] | None:
        """None if the card lacks the format."""
        out = Path(tempfile.mkdtemp(dir=context.scratch)) / "run"
        words = [*flags.split(), "--deterministic", "--warmup-steps", "0"]
        command = context.training("qwen3", out, *words, steps=2 if context.small else 4, precision=precision)
        command[command.index("--device") + 1] = device
        try:
            context.run(command)
        except Failed as reason:
            if LACKS_FORMAT in str(reason):
                return None
            raise
        return figures_in(out)

    lines: list[str] = []
    faults: list[str] = []
    for precision, flags, tolerance in FORMATS[3:5] if context.small else FORMATS:
        name = f"{precision} {flags}".strip()
        try:
            ours = train(precision, flags, context.device)
            if ours is None:
                lines.append(f"{precision}: the card lacks it")
                continue
            strays = [abs(a / b - 1) for a, b in zip(ours, train(precision, flags, "cpu") or [], strict=True)]
            agrees = all(stray <= (tolerance if place % 2 else tolerance / 10) for place, stray in enumerate(strays))
            (lines if agrees else faults).append(f"{name}: off the CPU by {max(strays):.2g} of loss or gradient norm")
            if train(precision, f"{flags} --recompute full --offload all", context.device) != ours:
                faults.append(f"{name}: recompute and offload change the bits")
        except Failed as reason:
            faults.append(f"{name}: {reason}")
    if faults:
        raise Failed("\n".join([*lines, f"{len(faults)} failed:", *faults]))
    return "\n".join(lines)


def try_nccl(context: Context) -> str:
    report = context.check("nccl", "--op", "collective")
    return verdict(report, f"{report['passed']} cases passed, each in a graph and in a group of one rank")


def count_gpus(context: Context) -> int:
    if context.device == "cuda-host":
        return 2
    count = len(context.run([context.tool("nvidia-smi"), "--query-gpu=uuid", "--format=csv,noheader"]).split())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return count if visible is None else min(count, len(visible.split(",")))


def compare_ranks(context: Context) -> str:
    gpus = count_gpus(context)
    if gpus < 2:
        raise Skipped("it needs two GPUs")
    if shutil.which("mpirun") is None:
        raise Skipped("mpirun is not installed")
    config = context.scratch / "config.json"
    config.write_text(json.dumps(MODEL_FOR_RANKS))

    def train(precision: str, ranks: int, flags: str) -> list[float]:
        out = Path(tempfile.mkdtemp(dir=context.scratch)) / "run"
        common = f"--batch-size 4 --micro-batch 1 --dropout 0.1 --ranks {ranks} {flags}".split()
        context.run(context.training(str(config), out, *common, steps=2 if context.small else 4, precision=precision))
        return figures_in(out)

    layouts = [layout for layout in LAYOUTS if layout[0] <= gpus]
    # The tolerances are shares of the loss and of the norm. A loss is near 5, so fp32's is within 1e-4 of it.
    trials = [("fp32", (1.5e-5, 1e-3), layouts[1:2] if context.small else layouts)]
    trials += [] if context.small else [("bf16", (2**-8, 2**-5), layouts[-1:])]
    lines: list[str] = []
    faults: list[str] = []
    for precision, tolerances, chosen in trials:
        alone = train(precision, 1, "")
        for ranks, flags in chosen:
            name = f"--ranks {ranks} {flags} in {precision}"
            try:
                strays = [
                    abs(got / wanted - 1) for got, wanted in zip(train(precision, ranks, flags), alone, strict=True)
                ]
            except Failed as reason:
                faults.append(f"{name}: {reason}")
                continue
            agrees = all(stray <= tolerances[place % 2] for place, stray in enumerate(strays))
            line = f"{name}: loss and gradient norm are off those of one rank by {max(strays):.2g} of their size"
            (lines if agrees else faults).append(line)
    if faults:
        raise Failed("\n".join([*lines, f"{len(faults)} failed:", *faults]))
    return "\n".join(lines)


def compare_with_transformers(context: Context) -> str:
    # The models are tiny, and other steps need the cores.
    return context.python("tests/parity/run.py", "--jobs", str(context.jobs), OMP_NUM_THREADS="1")


def sanitize(context: Context) -> str:
    sanitizer = context.tool("compute-sanitizer")
    # The vendor's kernels synchronize in ways that the race checker does not follow.
    ours = ["--kernel-name", "kns=stoker"]
    scopes = {"memcheck": [], "racecheck": ours, "synccheck": ours}

    def command_for(tool: str, model: str, precision: str) -> list[str]:
        out = context.scratch / f"{model}-{tool}-{precision}"
        step = context.training(model, out, "--no-graphs", length=64, steps=1, precision=precision)
        # The libraries probe with calls that may fail, and Stoker checks the results of its own.
        options = ["--tool", tool, "--error-exitcode", "3", "--report-api-errors", "no", *scopes[tool]]
        return [sanitizer, *options, *step]

    def run(command: list[str]) -> None:
        try:
            context.run(command, STOKER_MATMUL_TIMING="off")
        except Failed as reason:
            if "fp8" not in command or LACKS_FORMAT not in str(reason):
                raise

    commands = [command_for(tool, model, "bf16") for tool in scopes for model in SMALL_MODELS]
    with ThreadPoolExecutor(context.jobs) as pool:
        list(pool.map(run, [*commands, command_for("memcheck", "qwen3", "fp8")]))
    return "memcheck, racecheck and synccheck found nothing"


def benchmark(context: Context) -> str:
    # torch.compile takes too long for more than one model.
    return context.python("bench/train.py", *(["--works", "gpt2-124m"] if context.full_size else []))


def time_ops(context: Context) -> str:
    """Each op at the shapes of real models; on the stand-in, which has no time worth knowing, a few small cases."""
    on_gpu = context.full_size
    report = context.check("profile", *(["--model-shapes"] if on_gpu else ["--op", "rope"]))
    lines = []
    ceilings = report["ceilings"]
    if not ceilings["stand_in"]:
        lines += [
            f"{dtype} matmul: {rate / 1e12:.1f} TFLOP/s" for dtype, rate in ceilings["matmul_flops_per_s"].items()
        ]
        if "copy_bytes_per_s" in ceilings:
            lines.append(f"copy: {ceilings['copy_bytes_per_s'] / 1e9:.0f} GB/s")
    cases = [case for case in report["cases"] if case["passed"]]
    lines.append(f"{'op':24}{'type':6}{'us':>10}{'TFLOP/s':>10}{'GB/s':>8}  shape, on the {report['device_name']}")
    for case in cases if on_gpu else cases[:3]:
        seconds = case["time"]
        rates = f"{seconds * 1e6:10.1f}{case['flops'] / seconds / 1e12:10.1f}{case['bytes'] / seconds / 1e9:8.0f}"
        lines.append(f"{case['op']:24}{case['type']:6}{rates}  {case['shape']}")
    return verdict(report, "\n".join(lines))


def trace_step(context: Context) -> str:
    """The kernels of real steps of GPT-2, by their share of the time."""
    nsys = context.tool("nsys")
    trace = context.out / "step.nsys-rep"
    steps = context.training("gpt2-124m", context.scratch / "traced", "--batch-size", "16", length=1024)
    options = ["--trace=cuda", "--cuda-graph-trace=node", "--sample=none", "--force-overwrite=true"]
    context.run([nsys, "profile", *options, f"--output={trace}", *steps])
    table = context.run([nsys, "stats", "--quiet", "--force-export=true", "--report=cuda_gpu_kern_sum", str(trace)])
    return "\n".join(line[:200] for line in table.splitlines()[:25])


@dataclass(frozen=True)
class Step:
    action: Callable[[Context], str]
    # Of the time, which earlier steps cannot take from it. What they leave over, it may use. Steps that run side by
    # side pool their shares.
    share: int
    timed: bool = False  # and so it runs alone
    # Whether a fallback's warning may be about a shape that the libraries rightly refuse.
    odd_shape: Callable[[str], bool] = lambda _: False


# Whether the numbers are right comes before how fast they are.
STEPS = {
    "card": Step(describe_card, 1),
    "ops": Step(check_ops, 10, odd_shape=lambda _: True),
    "graphs": Step(compare_graphs, 7),
    "formats": Step(compare_formats, 6),
    "nccl": Step(try_nccl, 1),
    "ranks": Step(compare_ranks, 6),
    "parity": Step(compare_with_transformers, 12, odd_shape=lambda warning: "-aligned: " not in warning),
    "sanitizer": Step(sanitize, 8),
    "profile": Step(time_ops, 24, timed=True),
    "benchmark": Step(benchmark, 31, timed=True),
    "trace": Step(trace_step, 7, timed=True),
}
