"""scripts/gpu-check against mock tools, and the stand-in's environment variables. scripts/test runs the rehearsal."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"
CASE = {"op": "norm", "type": "bf16", "shape": "8x8", "time": 2e-6, "flops": 4e6, "bytes": 6e6, "model_shape": True}
CEILINGS = {"stand_in": False, "matmul_flops_per_s": {"bf16": 7e14}, "copy_bytes_per_s": 3e12}
REFUSAL = "warning: cuDNN is not used for attention: the heads of the queries do not lie on 16 bytes"
WRONG = "warning: cuDNN is not used for attention: in a trial, its result was off by 0.5 of its size"
MISSING = "warning: cuDNN is not used for attention: no libcudnn (a package needs only pip install nvidia-cudnn-cu13)"
UNORDERED = "; it would serve with --no-deterministic"


def report_of(*cases):
    passed = sum(case["passed"] for case in cases)
    return json.dumps({"device_name": "mock card", "passed": passed, "cases": cases, "ceilings": CEILINGS})


@pytest.fixture
def gpu_check(tmp_path):
    """Runs some steps. Each keyword is a mock program, as shell code; no real tool is on the path."""

    def run(*words, **programs):
        tools = tmp_path / "bin"
        tools.mkdir(exist_ok=True)
        for name, code in programs.items():
            path = tools / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\nPATH={os.defpath}\n{code}\n")
            path.chmod(0o755)
        command = [sys.executable, SCRIPT, "--stoker", tools / "stoker", "--out", tmp_path / "out", "--jobs", "1"]
        command += ["--only", *words]
        environment = os.environ | {"PATH": str(tools), "CUDA_HOME": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)

    return run


@pytest.fixture
def on_stand_in(stoker, program):
    if not (program.parents[1] / "lib" / "stoker" / "libstoker_cuda_host.so").exists():
        pytest.skip("the cuda-host module is not built")
    return lambda **env: stoker.run("check", device="cuda-host", op="linear_input_gradient", json=True, env=env)


def test_reports_rates_and_names_the_tools_that_are_missing(gpu_check, tmp_path):
    done = gpu_check("ops", "profile", "sanitizer", stoker=f"echo '{report_of(CASE | {'passed': True})}'")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "bf16 matmul: 700.0 TFLOP/s" in done.stdout
    assert "norm bf16 2.0 2.0 3000 8x8" in " ".join(done.stdout.split())
    assert "compute-sanitizer is not installed" in done.stdout
    assert "ops passed, sanitizer skipped, profile passed" in done.stdout
    assert (tmp_path / "out" / "report.txt").read_text() == done.stdout


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (f"echo '{report_of(CASE | {'passed': False, 'reason': 'is off'})}'; exit 1", "norm bf16 8x8: is off"),
        ("echo 'no driver' >&2; exit 2", "no driver"),
        ("echo '{'", "JSONDecodeError"),
        ("exit 1", "printed no report"),
    ],
)
def test_goes_on_past_a_failure(gpu_check, code, cause):
    done = gpu_check("ops", "trace", stoker=code, nsys="echo kernel table")
    assert done.returncode == 1
    assert cause in done.stdout
    assert "ops FAILED, trace passed" in done.stdout


@pytest.mark.parametrize(
    ("warning", "outcomes"),
    [
        (REFUSAL, "ops passed, profile FAILED"),
        (WRONG, "ops FAILED, profile FAILED"),
        (MISSING, "ops FAILED, profile FAILED"),
        (REFUSAL + UNORDERED, "ops passed, profile passed"),
        (WRONG + UNORDERED, "ops FAILED, profile FAILED"),
    ],
)
def test_judges_a_fallback_and_keeps_the_reports(gpu_check, tmp_path, warning, outcomes):
    report = report_of(CASE | {"passed": True})
    done = gpu_check("ops", "profile", stoker=f"echo '{report}'; echo '{warning}' >&2")
    assert outcomes in done.stdout
    assert warning in done.stdout
    assert "700.0 TFLOP/s" in done.stdout
    for name in ["ops", "profile"]:
        assert (tmp_path / "out" / f"{name}.json").read_text() == report + "\n"


def test_a_failure_in_any_part_of_the_ops_counts(gpu_check):
    good, bad = report_of(CASE | {"passed": True}), report_of(CASE | {"passed": False, "reason": "is off"})
    code = f"if [ $STOKER_CHECK_PART = 3/3 ]; then echo '{bad}'; exit 1; fi; echo '{good}'"
    done = gpu_check("ops", "--jobs", "3", stoker=code)
    assert done.returncode == 1
    assert "2 cases passed" in done.stdout
    assert "norm bf16 8x8: is off" in done.stdout


def test_ceilings_that_fail_in_any_part_count(gpu_check):
    bad = json.dumps(json.loads(report_of()) | {"ceilings": {"reason": "no memory"}})
    code = f"if [ $STOKER_CHECK_PART = 2/2 ]; then echo '{bad}'; exit 1; fi; echo '{report_of()}'"
    done = gpu_check("ops", "--jobs", "2", stoker=code)
    assert done.returncode == 1
    assert "ceilings: no memory" in done.stdout


def test_the_parts_of_a_check_make_up_the_whole(stoker):
    def cases(part):
        done = stoker("check", device="cpu", op="sum_loss", json=True, env={"STOKER_CHECK_PART": part})
        return [(case["type"], case["shape"]) for case in json.loads(done.stdout)["cases"]]

    first, second = cases("1/2"), cases("2/2")
    assert first and second
    assert sorted(first + second) == sorted(cases(""))


@pytest.mark.parametrize("part", ["0/2", "3/2", "1", "1/2x", "a/b", "1/0", "99/99"])
def test_a_part_that_is_none_is_refused(stoker, part):
    assert "STOKER_CHECK_PART" in stoker.refusal("check", device="cpu", op="sum_loss", env={"STOKER_CHECK_PART": part})


def test_parity_keeps_the_warnings_of_commands_that_succeed(on_stand_in, stoker):
    stoker("check", device="cuda-host", op="linear_input_gradient", env={"STOKER_CUDA_HOST_FAULT": "wrong-matmul"})
    assert stoker.warnings[0].startswith("warning: cuBLASLt is not used for")


@pytest.mark.parametrize(("variant", "outcome"), [("qwen3", "passed"), ("qwen3-aligned", "FAILED")])
def test_only_the_aligned_parity_variant_needs_the_libraries(tmp_path, variant, outcome):
    (tmp_path / "tests/parity").mkdir(parents=True)
    script = shutil.copytree(SCRIPT.parent, tmp_path / "scripts") / SCRIPT.name
    (tmp_path / "tests/parity/run.py").write_text(f"import sys; print('{variant}: {REFUSAL}', file=sys.stderr)")
    command = [sys.executable, script, "--stoker", script, "--out", tmp_path / "out", "--only", "parity"]
    assert f"parity {outcome}" in subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_untimed_steps_run_side_by_side_and_before_timed_ones(gpu_check, tmp_path):
    def meet(mine, other):
        return f"touch {tmp_path / mine}; until [ -e {tmp_path / other} ]; do sleep 0.05; done"

    done = gpu_check(
        *["card", "ops", "trace", "--seconds", "60"],
        nvidia_smi=f"{meet('card', 'ops')}; sleep 0.5; touch {tmp_path / 'ended'}",
        stoker=f"{meet('ops', 'card')}; echo '{report_of()}'",
        nsys=f"[ -e {tmp_path / 'ended'} ]",
    )
    assert "card passed, ops passed, trace passed" in done.stdout


# The kernel hands a signal to the thread whose id it was sent to, and Python runs handlers only on the main one.
@pytest.mark.parametrize("receiver", ["$PPID", "$(ls /proc/$PPID/task | grep -vx $PPID | head -1)"])
@pytest.mark.parametrize(("name", "status"), [("TERM", 143), ("INT", 130)])
def test_ends_its_steps_when_it_is_ended(gpu_check, tmp_path, receiver, name, status):
    done = gpu_check("ops", stoker=f"echo $$ > {tmp_path / 'pid'}; sleep 0.1; kill -{name} {receiver}; exec sleep 600")
    assert done.returncode == status
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_ends_a_step_that_hangs(gpu_check):
    done = gpu_check("ops", "--seconds", "1", stoker="sleep 600")
    assert done.returncode == 1
    assert "ran out of time" in done.stdout


def test_fails_if_the_sanitizer_does(gpu_check):
    done = gpu_check("sanitizer", stoker="", compute_sanitizer='[ "$2" != racecheck ] || { echo hazard; exit 3; }')
    assert done.returncode == 1
    assert "hazard" in done.stdout


@pytest.mark.parametrize(("said", "outcome"), [("invalid write", "FAILED"), ("does not have that format", "passed")])
def test_the_sanitizer_also_sees_fp8_where_the_card_has_it(gpu_check, said, outcome):
    code = f'case " $* " in *" fp8 "*) echo {said} >&2; exit 2;; esac'
    assert f"sanitizer {outcome}" in gpu_check("sanitizer", stoker="", compute_sanitizer=code).stdout


def mock_training(flag, change):
    """A `stoker train` whose results are all 1, but for `change` when it is given `flag`."""
    return f"""
        loss=1 norm=1 weights=1
        case " $* " in *" {flag} "*) {change};; esac
        while [ "$1" != --out ]; do shift; done
        mkdir -p "$2/model"
        echo '{{"grad_norm": '$norm', "loss": '$loss'}}' > "$2/metrics.jsonl"
        echo $weights > "$2/model/model.safetensors"
    """


@pytest.mark.parametrize(
    ("flag", "change", "cause"),
    [
        ("--no-graphs", "loss=1.0000001", "norm differ"),
        ("--no-graphs", "weights=2", "weights differ"),
        ("--no-deterministic", "loss=1.01", "the loss strays"),
        ("--no-deterministic", "norm=1.03", "the gradient norm strays"),
        ("--no-deterministic", "norm=NaN", "the gradient norm strays"),
        ("--no-deterministic", "loss=1.001 norm=1.01 weights=2", None),
    ],
)
def test_compares_training_runs(gpu_check, flag, change, cause):
    done = gpu_check("graphs", stoker=mock_training(flag, change))
    assert done.returncode == (1 if cause else 0)
    assert (cause or "within 0.01") in done.stdout


@pytest.mark.parametrize(
    ("flag", "change", "cause"),
    [
        ("cpu", "norm=1.5", "off the CPU by 0.33"),
        ("--offload", "loss=1.0000001", "change the bits"),
        ("cpu", "norm=1.001", None),
    ],
)
def test_compares_formats(gpu_check, flag, change, cause):
    lacks_mxfp8 = """case " $* " in *" mxfp8 "*) echo 'it does not have that format' >&2; exit 2;; esac"""
    done = gpu_check("formats", stoker=lacks_mxfp8 + mock_training(flag, change))
    assert done.returncode == (1 if cause else 0)
    assert (cause or "off the CPU by 0.001") in done.stdout and "mxfp8: the card lacks it" in done.stdout


def test_fails_without_nccl(gpu_check):
    warning = "warning: NCCL is not used for collectives: it is missing (pip install --upgrade nvidia-nccl-cu13)"
    done = gpu_check("nccl", stoker=f"echo '{report_of(CASE | {'passed': True})}'; echo '{warning}' >&2")
    assert "nccl FAILED" in done.stdout


@pytest.mark.parametrize(
    ("gpus", "change", "outcome", "words"),
    [
        (1, "", "skipped", "needs two GPUs"),
        (2, "exit 1", "passed", "--ranks 2 --cp 2 --zero 1 in bf16"),
        (4, "loss=1.00001 norm=1.0009", "passed", "--ranks 4 --tp 2 --cp 2 --zero 3 in fp32"),
        (4, "loss=1.0001", "FAILED", "1 failed"),
        (4, "norm=NaN", "FAILED", "2 failed"),
        (8, "exit 1", "FAILED", "--ranks 8 --tp 2 --pp 2 --zero 2 in bf16"),
    ],
)
def test_compares_the_layouts_that_there_are_gpus_for(gpu_check, monkeypatch, gpus, change, outcome, words):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    code = f"""
        loss=1 norm=1
        case " $* " in *" --ranks 4 "*) {change};; esac
        while [ "$1" != --out ]; do shift; done
        mkdir "$2"
        echo '{{"grad_norm": '$norm', "loss": '$loss'}}' > "$2/metrics.jsonl"
    """
    done = gpu_check("ranks", stoker=code, nvidia_smi=f"seq {gpus}", mpirun="")
    assert f"ranks {outcome}" in done.stdout
    assert words in done.stdout


def test_the_environment_chooses_the_card_and_a_fault(on_stand_in):
    done = on_stand_in(STOKER_CUDA_HOST_CARD="sm120", STOKER_CUDA_HOST_FAULT="wrong-matmul")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["device_name"] == "host stand-in for sm120"
    assert "cuBLASLt is not used for" in done.stderr


@pytest.mark.parametrize("variable", [f"STOKER_CUDA_HOST_{name}" for name in ["CARD", "FAULT", "SEED", "GPUS"]])
def test_a_bad_variable_is_refused_by_name(on_stand_in, variable):
    done = on_stand_in(**{variable: "7x"})
    assert done.returncode == 2
    assert f'{variable} is "7x"' in done.stderr
