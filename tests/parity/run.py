"""Compares Stoker with Transformers on one device and prints the errors. It needs no pytest."""

import argparse
import functools
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from comparisons import COMPARISONS, Case
from small_encoders import ENCODER_COMPARISONS, ENCODERS, EncoderCase
from small_models import VARIANTS
from stoker_program import Stoker


def compare_model(name, program, device):
    """The outcome of each comparison, and Stoker's warnings."""
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        place = Stoker(program, Path(folder) / "cache"), Path(folder)
        case = EncoderCase(ENCODERS[name], *place) if name in ENCODERS else Case(VARIANTS[name], *place)
        for compare in ENCODER_COMPARISONS if name in ENCODERS else COMPARISONS:
            try:
                figures = ", ".join(f"{key} {value:.2g}" for key, value in compare(case, device).items())
                outcomes[compare.__name__] = f"ok      {figures}"
            except AssertionError as error:
                outcomes[compare.__name__] = f"FAILED  {error}"
        return outcomes, case.stoker.warnings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stoker", type=Path, default=Path("build/bin/stoker"), help="the program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--small", action="store_true", help="one model instead of all")
    parser.add_argument("--jobs", type=int, default=1, help="the models to compare at once")
    arguments = parser.parse_args()

    failures = 0
    names = ["llama3"] if arguments.small else list(VARIANTS | ENCODERS)
    compare = functools.partial(compare_model, program=arguments.stoker.resolve(), device=arguments.device)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for name, (outcomes, warnings) in zip(names, pool.map(compare, names), strict=True):
            for comparison, outcome in outcomes.items():
                failures += outcome.startswith("FAILED")
                print(f"{name:20} {comparison:18} {outcome}", flush=True)
            for warning in dict.fromkeys(warnings):
                print(f"{name}: {warning}", file=sys.stderr)
    print(f"{failures} comparisons failed on {arguments.device}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
