"""What `stoker train` does with its settings, and what it leaves behind."""

import json
import math
import os
import struct
import tomllib
from pathlib import Path

import pytest
from small_run import curve, small_run, weights, write_text

ROOT = Path(__file__).resolve().parents[2]


def test_a_run_leaves_its_settings_metrics_and_summary(stoker, tmp_path):
    run = small_run(tmp_path, val_fraction=0.2, eval_every=4, save_every=2, keep=2)
    summary = stoker.json("train", **run)
    out = run["out"]
    metrics = stoker.metrics(out)

    assert summary == json.loads((out / "summary.json").read_text())
    assert [line["step"] for line in metrics] == [1, 2, 3, 4, 5, 6]
    assert [line["step"] for line in metrics if "val_loss" in line] == [4, 6]
    assert [line["tokens"] for line in metrics] == [64, 128, 192, 256, 320, 384]
    assert metrics[0]["loss"] == pytest.approx(math.log(257), abs=0.1)
    assert all(line["tokens_per_s"] == pytest.approx(64 / line["step_seconds"]) for line in metrics)
    assert all(0 < line["mfu"] < 1 for line in metrics)
    assert (summary["steps"], summary["loss"], summary["val_loss"]) == (6, metrics[5]["loss"], metrics[5]["val_loss"])
    memory = summary["memory"]
    assert 0 < memory.pop("reserve") < 256 << 20
    assert memory.pop("total") == sum(memory.values())
    assert memory["optimizer"] == 2 * memory["weights"] == 2 * memory["gradients"] >= 8 * summary["parameters"]
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == ["step-4", "step-6"]


def test_validation_is_the_loss_that_eval_gives_on_the_same_data(stoker, tmp_path):
    held_out = write_text(tmp_path / "held_out.txt", 150, seed=1)
    run = small_run(tmp_path, val_data=held_out, dropout=0.3)
    summary = stoker.json("train", **run)
    result = stoker.json("eval", model=run["out"], data=held_out, seq_len=16, device="cpu", precision="fp32")
    assert result["tokens"] == 9 * 16
    assert result["loss"] == pytest.approx(summary["val_loss"], rel=1e-6)
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]))


def test_the_run_file_that_it_writes_is_the_same_run_from_any_folder(stoker, tmp_path):
    odd = tmp_path / 'a "quoted" \\ café'
    odd.mkdir()
    small_run(odd)
    stoker("train", model="config.json", tokenizer="bytes", data="text.txt", dropout=0.1, out="first", cwd=odd)
    stoker("train", odd / "first" / "run.toml", out=tmp_path / "second")
    assert curve(stoker, odd / "first") == curve(stoker, tmp_path / "second")
    assert weights(odd / "first") == weights(tmp_path / "second")


def test_flags_win_over_a_run_file_in_either_spelling(stoker, tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(
        b'\xef\xbb\xbfepochs = 9\r\nseq_len = "0.008K"\r\nschedule = "WSD"\r\nshuffle = false\r\nlr = 5\r\n'
    )
    run = small_run(tmp_path, seq_len=None, steps=None, tokens="0.1k")
    stoker("train", file, **run)
    resolved = tomllib.loads((run["out"] / "run.toml").read_text())
    assert "epochs" not in resolved
    assert [resolved[key] for key in ["seq-len", "schedule", "shuffle", "lr"]] == [8, "wsd", False, 0.01]
    assert len(stoker.metrics(run["out"])) == 4


def test_a_run_file_may_name_the_home_folder(stoker, tmp_path):
    (tmp_path / "settings.toml").write_text('out = "~/home-run"')
    stoker("train", tmp_path / "settings.toml", **small_run(tmp_path, out=None), env={"HOME": tmp_path}, cwd=tmp_path)
    assert (tmp_path / "home-run" / "summary.json").exists()


def test_an_epoch_scores_every_token_once_and_pads_its_last_batch(stoker, tmp_path):
    run = small_run(tmp_path, steps=None, epochs=2, lr=0, micro_batch=1)
    stoker("train", **run)
    metrics = stoker.metrics(run["out"])
    assert [line["step_tokens"] for line in metrics] == 2 * ([64] * 10 + [32])
    whole = stoker.json("eval", model=run["out"], data=run["data"], seq_len=16, device="cpu", precision="fp32")
    for epoch in [metrics[:11], metrics[11:]]:
        assert sum(line["loss"] * line["step_tokens"] for line in epoch) / 672 == pytest.approx(whole["loss"], rel=1e-6)


def test_the_micro_batch_changes_only_rounding(stoker, tmp_path, device):
    curves = []
    for size in [4, 1]:
        run = small_run(tmp_path, micro_batch=size, dropout=0.2, device=device, out=tmp_path / f"run{size}")
        stoker("train", **run)
        curves.append([value for line in curve(stoker, run["out"]) for value in line])
    assert curves[1] == pytest.approx(curves[0], rel=2e-5)


@pytest.fixture(scope="module")
def plain_weights(shared_stoker, tmp_path_factory):
    run = small_run(tmp_path_factory.mktemp("plain"))
    shared_stoker("train", **run)
    return weights(run["out"])


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"dropout": 0.1},
        {"shuffle": False},
        {"beta1": 0.5},
        {"beta2": 0.5},
        {"eps": 0.001},
        {"weight_decay": 0},
        {"grad_clip": 0},
        {"min_lr": 0},
        {"warmup_steps": 2},
        {"precision": "bf16"},
        {"save_dtype": "fp16"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_setting_takes_effect(stoker, tmp_path, plain_weights, change):
    stoker("train", **small_run(tmp_path, **change))
    assert weights(tmp_path / "run") != plain_weights


@pytest.mark.parametrize("schedule", ["cosine", "linear", "constant", "wsd"])
def test_schedules_are_those_of_transformers(stoker, tmp_path, schedule):
    import torch
    from transformers import optimization

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.01)
    warmup = 0 if schedule == "wsd" else 3
    reference = {
        "cosine": lambda: optimization.get_cosine_with_min_lr_schedule_with_warmup(optimizer, warmup, 20, min_lr=0.002),
        "linear": lambda: optimization.get_polynomial_decay_schedule_with_warmup(optimizer, warmup, 20, lr_end=0.002),
        "constant": lambda: optimization.get_constant_schedule_with_warmup(optimizer, warmup),
        "wsd": lambda: optimization.get_wsd_schedule(optimizer, warmup, 4, 20, min_lr_ratio=0.2),
    }[schedule]()
    floor = None if schedule == "constant" else 0.002
    run = small_run(tmp_path, steps=20, schedule=schedule, warmup_steps=warmup, min_lr=floor)
    stoker("train", **run)
    expected = [0.01 * reference.lr_lambdas[0](done) for done in range(20)]
    assert [line["lr"] for line in stoker.metrics(run["out"])] == pytest.approx(expected, rel=1e-12)


def test_one_sequence_is_enough_with_every_default(stoker, tmp_path):
    (tmp_path / "tokens.bin").write_bytes(struct.pack("<17H", *range(17)))
    run = small_run(tmp_path)
    summary = stoker.json("train", model=run["model"], data=tmp_path / "tokens.bin", seq_len=16, out=run["out"])
    assert (summary["steps"], summary["val_loss"]) == (4, None)


def test_a_run_that_diverges_fails_and_exports_nothing(stoker, tmp_path):
    run = small_run(tmp_path, steps=200, lr=1e9, weight_decay=1e9, grad_clip=0)
    done = stoker.run("train", **run)
    assert done.returncode == 1
    assert "diverged" in done.stderr
    metrics = stoker.metrics(run["out"])
    assert [line.get("skipped") for line in metrics[-11:]] == [None] + [True] * 10
    assert metrics[-1]["grad_norm"] is None
    left = sorted(path.name for path in run["out"].iterdir())
    assert left == [".lock", "metrics.jsonl", "monitor.jsonl", "report.html", "run.toml", "tensorboard"]


def loss_of_the_recipe(stoker, out, test_data, **changes):
    run = {"data": test_data / "corpus" / "tinyshakespeare.txt", "eval_every": 0, "out": out}
    return stoker.json("train", ROOT / "examples" / "shakespeare.toml", **run, **changes)["val_loss"]


def test_a_tenth_of_the_shakespeare_recipe_beats_pairs_of_letters(stoker, tmp_path, test_data):
    """Counting which letter follows which in the training text gives a validation loss of 2.482."""
    assert loss_of_the_recipe(stoker, tmp_path, test_data, steps=200, threads=1) < 2.48


@pytest.mark.skipif(not os.environ.get("STOKER_TEST_WHOLE_RECIPE"), reason="STOKER_TEST_WHOLE_RECIPE is not set")
def test_the_shakespeare_recipe_reaches_its_published_loss(stoker, tmp_path, test_data):
    assert loss_of_the_recipe(stoker, tmp_path, test_data) <= 1.92
