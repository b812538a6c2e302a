"""What a run shows of itself: event files, samples, profiles and advice."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from ranks.running_job import RunningJob
from small_run import curve, small_run, weights, write_config
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.util.tensor_util import make_ndarray
from test_resuming import rewind


def monitored(out, kind):
    path = out / "monitor.jsonl"
    lines = [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
    return [line for line in lines if line["kind"] == kind]


def shown_by_tensorboard(out):
    events = EventAccumulator(str(out / "tensorboard"), size_guidance={"tensors": 0})
    events.Reload()
    return {
        tag: [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def test_tensorboard_finds_the_numbers_of_the_metrics_once_each_after_a_resume(stoker, tmp_path):
    run = small_run(tmp_path, steps=9, val_fraction=0.2, eval_every=3, save_every=4, keep=0)
    stoker("train", **run)
    rewind(run["out"], 4)
    stoker("train", **run)
    shown = shown_by_tensorboard(run["out"])
    metrics = stoker.metrics(run["out"])
    for field in ["loss", "grad_norm", "lr", "tokens", "tokens_per_s", "mfu", "val_loss"]:
        tag = "val/loss" if field == "val_loss" else f"train/{field}"
        assert shown[tag] == [(line["step"], numpy.float32(line[field])) for line in metrics if field in line]
    assert [step for step, _ in shown["val/loss"]] == [3, 6, 9]
    assert shown["memory/resident_bytes"][-1][1] > 2**20
    # Importers read the files one by one, and know nothing of restarts.
    files = sorted((run["out"] / "tensorboard").iterdir())
    events = [event for file in files for event in LegacyEventFileLoader(str(file)).Load()]
    assert [event.step for event in events for value in event.summary.value if value.tag == "train/loss"] == [
        *range(1, 10)
    ]


def test_text_reaches_tensorboard_as_text(stoker, tmp_path):
    run = small_run(tmp_path, seq_len=64, batch_size=2, shuffle=False)
    run["data"].write_text("<b>*a*</b>\n# [b](c) " * 40)
    stoker("train", **run)
    [(step, text)] = shown_by_tensorboard(run["out"])["samples"]
    assert step == 6
    assert "&lt;b&gt;*a*&lt;/b&gt;\n# [b]" in markdown_to_safe_html(text)


@pytest.mark.parametrize(
    "changes",
    [{}, {"recompute": "full", "precision": "bf16"}, {"ranks": 2, "zero": 1}, {"lora_rank": 2}],
    ids=["plain", "recompute", "zero", "lora"],
)
def test_a_sample_is_what_the_exported_model_writes(stoker, tmp_path, changes):
    run = small_run(tmp_path, steps=30, seq_len=32, sample_tokens=20, seed=3) | changes
    stoker("train", **run)
    [sample] = monitored(run["out"], "sample")
    assert sample["prompt"] in run["data"].read_text()
    source = {"model": run["out"] / "model"}
    if "lora_rank" in changes:
        source = {"model": run["model"], "adapter": run["out"] / "adapter"}
    settings = {"temperature": 0.8, "seed": 3, "max_tokens": 20, "device": "cpu", "precision": run["precision"]}
    assert sample["text"] == stoker.json("generate", **source, prompt=sample["prompt"], **settings)["text"]


def test_a_sample_stops_at_the_tokenizers_end_if_the_config_has_none(stoker, tmp_path):
    run = small_run(tmp_path, steps=1)
    stoker("train", **run)
    base = run["out"] / "model"
    write_config(base / "config.json", eos_token_id=None)
    (base / "generation_config.json").unlink()
    data = tmp_path / "records.jsonl"
    data.write_text('{"text": "hot and dry"}\n' * 40)
    changes = {"model": base, "tokenizer": None, "data": data, "shuffle": False, "seq_len": 32, "steps": 400}
    stoker("train", **run | changes | {"out": tmp_path / "endless"})
    [sample] = monitored(tmp_path / "endless", "sample")
    assert (sample["prompt"], sample["text"]) == ("hot and ", "dry")


def test_a_sample_answers_the_prompt_of_an_example(stoker, tmp_path, device):
    data = tmp_path / "pairs.jsonl"
    data.write_text('{"prompt": "two and two: ", "completion": "four"}\n' * 20)
    run = small_run(tmp_path, data=data, seq_len=32, steps=2, batch_size=2, sample_tokens=2, device=device)
    stoker("train", **run)
    assert monitored(run["out"], "sample")[0]["prompt"] == "two and two: "


def test_samples_that_cannot_be_written_are_refused(stoker, tmp_path):
    assert "holds all weights" in stoker.refusal("train", **small_run(tmp_path, ranks=2, pp=2, sample_tokens=8))
    assert not (tmp_path / "run").exists()


def test_a_profile_accounts_for_the_whole_step_and_changes_no_bit(stoker, tmp_path, device):
    run = small_run(tmp_path, device=device, steps=3, micro_batch=2)
    stoker("train", **run | {"out": tmp_path / "plain"})
    said = stoker("train", **run, profile=True).stderr
    out = run["out"]
    assert (curve(stoker, out), weights(out)) == (curve(stoker, tmp_path / "plain"), weights(tmp_path / "plain"))
    assert (out / "profile.txt").read_text() in said

    [profile] = monitored(out, "profile")
    sizes = {name: run[name] for name in ["model", "seq_len", "batch_size", "steps", "micro_batch", "precision"]}
    plan = stoker.json("plan", **sizes, device=device, threads=1)
    assert sum(op["flops"] for op in profile["ops"]) == pytest.approx(64 * plan["flops_per_token"])
    assert monitored(out, "start")[0]["planned_step_seconds"] == pytest.approx(plan["step_seconds"], rel=0.01)
    assert 0 < sum(op["seconds"] for op in profile["ops"]) <= profile["step_seconds"]
    linear = next(op for op in profile["ops"] if op["op"] == "linear")
    assert linear["calls"] == 2 * (2 * 4 + 1)
    row = re.search(r"^linear +(.*)", said, re.MULTILINE)[1].split()
    assert float(row[4]) == pytest.approx(linear["flops"] / linear["seconds"] / 1e9, abs=0.051)
    assert float(row[6]) == pytest.approx(linear["bytes"] / linear["seconds"] / 1e9, abs=0.051)
    assert profile["bytes_ceiling"] > 0


def test_a_trace_has_each_rank_and_no_two_calls_of_a_track_overlap(stoker, tmp_path):
    run = small_run(tmp_path, ranks=2, zero=1, micro_batch=1, profile=True)
    stoker("train", **run)
    slices = [event for event in json.loads((run["out"] / "trace.json").read_text())["traceEvents"] if "ts" in event]
    tracks = {(event["pid"], event["tid"]) for event in slices}
    assert tracks == {(rank, track) for rank in range(2) for track in range(3)}
    for track in tracks:
        spans = [(event["ts"], event["dur"]) for event in slices if (event["pid"], event["tid"]) == track]
        assert all(
            start + length <= later + 1e-3 for (start, length), (later, _) in zip(spans, spans[1:], strict=False)
        )
    [profile] = monitored(run["out"], "profile")
    assert sum(event["pid"] == 0 and event["tid"] > 0 for event in slices) == sum(op["calls"] for op in profile["ops"])
    assert "reduce_scatter among replicas" in {event["name"] for event in slices}


@pytest.mark.parametrize(
    ("cause", "changes", "remedy"),
    [
        ("micro-batch", {"micro_batch": 1}, "Raise --micro-batch"),
        ("bubble", {"ranks": 2, "pp": 2, "micro_batch": 32, "batch_size": 32, "seq_len": 64}, "Lower --micro-batch"),
    ],
)
def test_advice_names_the_setting_to_change_and_the_report_is_current(stoker, tmp_path, cause, changes, remedy):
    run = small_run(tmp_path, steps="1M") | changes
    # With few layers the stages are uneven, and the busier one waits little.
    write_config(run["model"], num_hidden_layers=12)
    with RunningJob(stoker.command("train", **run), stoker.env) as job:
        job.wait_for(lambda: cause in [line["cause"] for line in monitored(run["out"], "advice")], "advice")
        assert remedy not in (run["out"] / "report.html").read_text()
        job.process.send_signal(signal.SIGUSR1)
        status, said = job.end()
    assert status == 128 + signal.SIGUSR1
    assert re.search(f"^advice: .*{remedy}", said, re.MULTILINE)
    assert remedy in (run["out"] / "report.html").read_text()
    assert monitored(run["out"], "stop")[0]["signal"] == (signal.SIGTERM if "ranks" in changes else signal.SIGUSR1)


def test_a_slow_disk_is_named(stoker, faulty, tmp_path):
    said = stoker("train", env=faulty(delay=50_000), **small_run(tmp_path, steps=30, batch_size=1)).stderr
    assert "advice: this run waits for data" in said


def test_a_spike_is_warned_of_once(stoker, tmp_path):
    run = small_run(tmp_path, steps=70, shuffle=False, schedule="constant")
    run["data"].write_text("ab" * 32 * 60 + "What is this, now?" * 4 + "ab" * 32 * 10)
    stoker("train", **run)
    assert [(line["step"], line["cause"]) for line in monitored(run["out"], "advice") if line["step"] > 20] == [
        (61, "spike")
    ]
    assert "the loss spiked at step 61" in stoker.warnings[-1]


def test_a_card_is_read_through_nvml(stoker, program, faulty, tmp_path, cuda_host):
    run = small_run(tmp_path, device=cuda_host, steps=2, batch_size=1, price=3.5)
    write_config(run["model"], num_hidden_layers=1)
    library = program.parents[1] / "tests" / "cuda" / "nvml"
    card = {"LD_LIBRARY_PATH": library, "STOKER_CUDA_HOST_GPUS": 1}
    said = stoker("train", env=card | faulty(under=".partial-", at=1, kind="slow"), **run).stderr
    shown = shown_by_tensorboard(run["out"])
    for tag, value in [("gpu/celsius", 91), ("memory/device_bytes", 3 << 30)]:
        assert shown[tag] == [(1, value), (2, value)]
    # The first is the power of a moment, and the second the mean over a slow save.
    assert shown["gpu/watts"] == [(1, 312.5), (2, pytest.approx(600, rel=0.1))]
    assert "runs at 50% of its clock, because it is too hot (91 °C)" in said
    assert monitored(run["out"], "start")[0]["price"] == 3.5


def test_a_mig_instance_is_found_by_its_own_name(stoker, program, tmp_path, cuda_host):
    run = small_run(tmp_path, device=cuda_host, steps=1, batch_size=1)
    write_config(run["model"], num_hidden_layers=1)
    library = program.parents[1] / "tests" / "cuda" / "nvml"
    stoker("train", env={"LD_LIBRARY_PATH": library, "STOKER_CUDA_HOST_GPUS": 1, "FAKE_NVML_MIG": 1}, **run)
    assert shown_by_tensorboard(run["out"])["memory/device_bytes"] == [(1, 3 << 30)]


def test_the_benchmark_of_upkeep_runs(program):
    script = Path(__file__).resolve().parents[2] / "bench" / "upkeep.py"
    printed = subprocess.check_output([sys.executable, script, "--stoker", program, "--small"], text=True)
    assert re.search(r"all else takes [\d.]+%.*of ten minutes", printed, re.DOTALL)
