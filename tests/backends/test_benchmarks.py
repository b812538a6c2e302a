"""The small forms of the benchmarks: they compare like with like, and find the memory that a run should take."""

import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"


def bench(script, program, *flags):
    command = [sys.executable, BENCH / script, "--stoker", program, "--small", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def rows_of(result):
    """The figures of a table, by the name of each row."""
    assert result.returncode == 0, result.stdout + result.stderr
    rows = re.findall(r"^  (\S.*?) ((?: +-?[\d,.]+){4,})$", result.stdout, re.MULTILINE)
    return {name.strip(): [float(word.replace(",", "")) for word in figures.split()] for name, figures in rows}


def test_two_ranks_do_the_work_of_one(program):
    losses = {name: row[-1] for name, row in rows_of(bench("ranks.py", program, "--rounds", "1")).items()}
    assert list(losses.values()) == pytest.approx([math.log(65)] * 5, abs=0.1)
    assert losses["stoker, 2 ranks"] == pytest.approx(losses["stoker, 1 rank"], abs=1e-4)
    assert losses["pytorch, DDP on 2"] == pytest.approx(losses["pytorch, 1 rank"], abs=1e-4)


def test_peak_memory_falls_with_zero_tp_and_pp(program):
    # The script holds each rank to a figure of its own.
    peaks = {name: row[1] for name, row in rows_of(bench("memory.py", program)).items()}
    whole = peaks["dp 4, zero 0"]
    shares = {
        "dp 4, zero 0": 1,
        "dp 4, zero 1": 10 / 16,
        "dp 4, zero 2": 7 / 16,
        "dp 4, zero 3": 4 / 16,
        "tp 2": 1 / 2,
        "pp 2": 1 / 2,
    }
    assert {name: peak / whole for name, peak in peaks.items()} == pytest.approx(shares, abs=0.09)


def test_the_peak_stays_under_a_limit(program):
    result = bench("memory_limit.py", program)
    assert result.returncode == 0 and result.stdout.count("yes") == 4, result.stdout + result.stderr


def test_peak_memory_is_linear_in_the_length(program):
    result = bench("lengths.py", program)
    assert result.returncode == 0 and "| 8,192 |" in result.stdout, result.stdout + result.stderr


def test_each_published_rate_is_rehearsed_and_given_no_ratio(program):
    result = bench("published_rates.py", program)
    assert result.returncode == 0 and result.stdout.count("| rehearsed | |") == 8, result.stdout + result.stderr


def test_experts_are_timed_beside_a_dense_model(program):
    result = bench("experts.py", program, "--rounds", "1")
    assert result.returncode == 0 and re.search(r"^width 32( +\d+\.\d+){3}$", result.stdout, re.MULTILINE), (
        result.stdout
    )


def test_convergence_has_a_row_for_each_precision_and_optimizer(program):
    result = bench("convergence.py", program, BENCH.parent / "LICENSE", "--target", "4")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(re.findall(r"^\| `\w+` \| \d\.\d+ \| -?\d\.\d+% \|$", result.stdout, re.MULTILINE)) == 7
    assert len(re.findall(r"^\| `\w+` \| `\w+` \| [\d.]+ \| \d+ \|", result.stdout, re.MULTILINE)) == 6


@pytest.mark.parametrize("script", ["ranks.py", "memory.py", "memory_limit.py", "lengths.py", "published_rates.py"])
def test_a_failed_run_fails_the_benchmark(script):
    result = bench(script, shutil.which("false"))
    assert result.returncode == 1
    assert "failed: exit status 1" in result.stdout
