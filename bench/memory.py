"""Measures each rank's peak memory, beside what the parameter counts say it should be. See docs/benchmarks.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from trainers import BENCH, RunFailed, add_program_option, flags_of, run
from works import llama

MIB = 2**20
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
# All ranks are on this machine, so Open MPI need not look for networks.
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
# Activations, and the pieces of 4 MiB in which state is loaded and saved.
ALLOWANCE = 32 * MIB


@dataclass(frozen=True)
class Model:
    """A Llama with 4 heads and a tied table."""

    layers: int
    width: int
    vocabulary: int

    def config(self) -> str:
        return json.dumps(llama("Llama", self.layers, 4, 4, self.width, 3 * self.width, self.vocabulary))

    @property
    def block(self) -> int:
        return 13 * self.width**2 + 2 * self.width

    @property
    def table(self) -> int:
        return self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        return self.table + self.layers * self.block + self.width


@dataclass(frozen=True)
class Layout:
    dp: int = 1
    tp: int = 1
    pp: int = 1
    cp: int = 1
    zero: int = 0

    @property
    def ranks(self) -> int:
        return self.dp * self.tp * self.pp * self.cp

    def __str__(self) -> str:
        axes = [f"{name} {getattr(self, name)}" for name in ("dp", "tp", "pp", "cp") if getattr(self, name) > 1]
        return (" x ".join(axes) or "1 rank") + (f", zero {self.zero}" if self.dp * self.cp > 1 else "")


# Its peak is that of the program and its libraries alone.
TINY = Model(layers=1, width=16, vocabulary=64)
SMALL = Model(layers=24, width=256, vocabulary=1024)
FULL = Model(layers=24, width=384, vocabulary=4096)
SMALL_LAYOUTS = [*(Layout(dp=4, zero=zero) for zero in range(4)), Layout(tp=2), Layout(pp=2)]
# A checkpoint is read in runs of elements, or in slices of rows and columns.
SMALL_RESUMED = [Layout(dp=4, zero=3), Layout(tp=2)]
FULL_LAYOUTS = [
    Layout(),
    *SMALL_LAYOUTS,
    Layout(dp=8, zero=3),
    Layout(tp=4),
    Layout(pp=4),
    Layout(tp=2, cp=2, zero=3),
    Layout(dp=2, tp=2, pp=2, zero=1),
]


def expected_bytes(model: Model, layout: Layout, rank: int) -> float:
    """The weights, gradients and moments of a rank in fp32, and the whole layers that ZeRO passes through it."""
    stage = rank // (layout.ranks // layout.pp)
    # The head costs less than half a block, so the stages have equally many.
    tables = 1 if stage in (0, layout.pp - 1) else 0
    held = (model.layers // layout.pp * model.block + tables * model.table) / layout.tp
    shared = [0, 8, 12, 16][layout.zero]
    two_layers = 2 * model.block / layout.tp
    return held * (16 - shared + shared / (layout.dp * layout.cp)) + two_layers * [0, 0, 4, 8][layout.zero]


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program = program
        self.folder = folder
        self.out = folder / "run"

    def write_tokens(self, size: int) -> None:
        """Nearly all of them are 0, which takes no room on the disk."""
        (self.folder / "tokens.bin").write_bytes(b"".join(bytes([token % 61, 0]) for token in range(4096)))
        os.truncate(self.folder / "tokens.bin", size)

    def peaks(self, model: Path, layout: Layout, steps: int) -> list[int]:
        """Of each rank, in a run that goes on to that step, saves a checkpoint and exports the model."""
        files = {"model": model, "data": self.folder / "tokens.bin", "out": self.out}
        sizes = {"steps": steps, "seq-len": 4, "batch-size": layout.dp, "val-fraction": 0}
        machine = {"device": "cpu", "precision": "fp32", "threads": 1}
        cut = {"tp": layout.tp, "pp": layout.pp, "cp": layout.cp, "zero": layout.zero}
        with tempfile.TemporaryDirectory(dir=self.folder) as peaks:
            meter = [sys.executable, "-I", "-S", str(BENCH / "peak_of_rank.py"), peaks]
            train = [str(self.program), "train", *flags_of({**files, **sizes, **machine, **cut})]
            run([*MPIRUN, "-n", str(layout.ranks), *meter, *train])
            return [int((Path(peaks) / str(rank)).read_text()) for rank in range(layout.ranks)]

    def make_folder(self, name: str, model: Model) -> Path:
        """A Hugging Face folder with the model's weights."""
        config = self.folder / f"{name}.json"
        config.write_text(model.config())
        self.peaks(config, Layout(), steps=1)
        counted = json.loads((self.out / "summary.json").read_text())["parameters"]
        if counted != model.parameters:
            raise RunFailed(f"the model has {counted} parameters, not {model.parameters}")
        folder = (self.out / "model").rename(self.folder / name)
        shutil.rmtree(self.out)
        return folder

    def highest_peaks(self, model: Path, layout: Layout, resumes: bool) -> list[int]:
        """Of each rank, over a run of one step and, if it `resumes`, another."""
        runs = [self.peaks(model, layout, steps) for steps in ([1, 2] if resumes else [1])]
        shutil.rmtree(self.out)
        return [max(of_rank) for of_rank in zip(*runs, strict=True)]


def compare(bench: Bench, model: Model, layouts: list[Layout], resumed: list[Layout]) -> bool:
    """Prints a row for each layout. Returns whether every rank was as expected."""
    bench.write_tokens(8192)
    base = min(bench.highest_peaks(bench.make_folder("tiny", TINY), Layout(dp=2), resumes=True))
    weights = bench.make_folder("model", model)
    bench.write_tokens(4 * model.parameters)
    print(f"{model.parameters:,} parameters; the weights and the data take {4 * model.parameters / MIB:.0f} MiB each")
    print(f"MiB of each rank, above the {base / MIB:.0f} that a rank takes with a tiny model")
    print(f"  {'':28}{'expected':>9}{'measured':>9}{'least over':>12}{'most over':>11}")
    all_fit = True
    for layout in layouts:
        measured = [peak - base for peak in bench.highest_peaks(weights, layout, layout in resumed)]
        expected = [expected_bytes(model, layout, rank) for rank in range(layout.ranks)]
        over = [peak - figure for peak, figure in zip(measured, expected, strict=True)]
        fits = all(abs(difference) <= ALLOWANCE for difference in over)
        all_fit = all_fit and fits
        print(
            f"  {layout!s:28}{max(expected) / MIB:9.0f}{max(measured) / MIB:9.0f}{min(over) / MIB:12.0f}"
            f"{max(over) / MIB:11.0f}{'' if fits else f'  off by more than {ALLOWANCE // MIB}'}",
            flush=True,
        )
    return all_fit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_program_option(parser)
    parser.add_argument("--small", action="store_true", help="a smaller model, fewer layouts, and fewer resumes")
    options = parser.parse_args()
    if shutil.which("mpirun") is None:
        parser.error("this needs Open MPI's mpirun; run scripts/setup")
    work = (SMALL, SMALL_LAYOUTS, SMALL_RESUMED) if options.small else (FULL, FULL_LAYOUTS, FULL_LAYOUTS)
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
        try:
            return 0 if compare(Bench(options.stoker, Path(folder)), *work) else 1
        except RunFailed as failure:
            print(f"failed: {failure}")
            return 1


if __name__ == "__main__":
    sys.exit(main())
