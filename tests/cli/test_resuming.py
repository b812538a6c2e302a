"""A run that is stopped and goes on is the run that was never stopped."""

import fcntl
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from small_run import curve, small_run, snapshot, weights, write_config, write_text


def rewind(out, step):
    """Leaves what a kill some time after that step's checkpoint would."""
    for folder in (out / "checkpoints").iterdir():
        if int(folder.name.removeprefix("step-")) > step:
            shutil.rmtree(folder)
    shutil.rmtree(out / "model")
    (out / "summary.json").unlink()


def start(stoker, run, after_lines):
    process = subprocess.Popen(stoker.command("train", **run), env=stoker.env, stderr=subprocess.PIPE, text=True)
    log = run["out"] / "metrics.jsonl"
    while not (log.exists() and log.read_text().count("\n") >= after_lines):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    return process


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("length", [{"steps": None, "epochs": 2}, {"steps": 22}], ids=["epochs", "steps"])
def test_a_resume_at_and_inside_epoch_two_gives_the_same_bits(stoker, tmp_path, precision, length):
    run = small_run(tmp_path, **length, precision=precision, dropout=0.1, save_every=1, keep=0, save_dtype="fp32")
    stoker("train", **run)
    unbroken = curve(stoker, run["out"]), weights(run["out"])
    for step in [22, 15, 11]:
        rewind(run["out"], step)
        stoker("train", **run)
        assert (curve(stoker, run["out"]), weights(run["out"])) == unbroken


LONG_ENOUGH_TO_STOP = {"steps": 1500, "dropout": 0.1, "save_every": 200}


@pytest.fixture(scope="module")
def never_stopped(shared_stoker, tmp_path_factory):
    run = small_run(tmp_path_factory.mktemp("unbroken"), **LONG_ENOUGH_TO_STOP)
    shared_stoker("train", **run)
    return curve(shared_stoker, run["out"]), weights(run["out"])


@pytest.mark.parametrize(
    "stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda stop: stop.name
)
def test_a_signal_loses_nothing(stoker, tmp_path, never_stopped, stop):
    run = small_run(tmp_path, **LONG_ENOUGH_TO_STOP)
    process = start(stoker, run, after_lines=210)
    process.send_signal(stop)
    process.communicate()
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    if stop != signal.SIGKILL:
        assert (run["out"] / "checkpoints" / f"step-{len(stoker.metrics(run['out']))}").is_dir()
    stoker("train", **run)
    assert (curve(stoker, run["out"]), weights(run["out"])) == never_stopped


def test_two_runs_cannot_share_a_folder(stoker, tmp_path):
    run = small_run(tmp_path, steps="1M")
    process = start(stoker, run, after_lines=1)
    try:
        assert "another run is using" in stoker.refusal("train", **run)
    finally:
        process.kill()
        process.communicate()


def test_a_run_on_another_host_is_known_by_the_lock_of_a_file(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    with (run["out"] / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another run is using" in stoker.refusal("train", **run | {"steps": 9})


def test_a_finished_run_is_left_alone_and_a_greater_length_extends_it(stoker, tmp_path):
    run = small_run(tmp_path, schedule="constant", dropout=0.1)
    stoker("train", **run)
    before = snapshot(run["out"])
    assert "finished already" in stoker("train", **run).stderr
    assert snapshot(run["out"]) == before

    assert "schedule is recomputed" in stoker("train", out=run["out"], steps=10, threads=1).stderr
    stoker("train", **run | {"steps": 10, "out": tmp_path / "whole"})
    assert curve(stoker, run["out"]) == curve(stoker, tmp_path / "whole")


def test_device_and_micro_batch_may_change(stoker, tmp_path, device):
    run = small_run(tmp_path, schedule="constant", dropout=0.1)
    stoker("train", **run | {"steps": 3})
    stoker("train", **run | {"device": device, "micro_batch": 2})
    stoker("train", **run | {"out": tmp_path / "whole"})
    for resumed, whole in zip(curve(stoker, run["out"]), curve(stoker, tmp_path / "whole"), strict=True):
        assert resumed == pytest.approx(whole, rel=1e-4)


def test_other_changes_are_refused_by_name(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    before = snapshot(run["out"], stoker.cache)
    changes = {
        "--lr is 0.02 but was 0.01": {"lr": 0.02},
        "--seed": {"seed": 3},
        "--seq-len": {"seq_len": 8},
        "--shuffle": {"shuffle": False},
        "--precision": {"precision": "bf16"},
        "cannot shorten": {"steps": 5},
        "--epochs": {"steps": None, "epochs": 3},
        "--data": {"data": write_text(tmp_path / "other.txt", 42 * 16, seed=9)},
        "--val-data": {"val_data": run["data"]},
        "--tokenizer": {"tokenizer": "chars"},
        "--model": {"model": write_config(tmp_path / "other.json", rms_norm_eps=0.1)},
    }
    for cause, change in changes.items():
        assert cause in stoker.refusal("train", **run | {"steps": 9} | change)
    write_text(run["data"], 42 * 16, seed=9)
    assert "--data" in stoker.refusal("train", **run | {"steps": 9})
    assert snapshot(run["out"], stoker.cache) == before


def test_data_that_only_moved_is_the_same_data(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    stoker("train", **run | {"steps": 7, "data": run["data"].rename(tmp_path / "moved.txt")})
    assert len(stoker.metrics(run["out"])) == 7


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


DAMAGE = {
    "flipped": lambda folder: flip_last_byte(folder / "second_moments.safetensors"),
    "cut": lambda folder: (folder / "weights.safetensors").write_bytes(b"\0" * 100),
    "missing": lambda folder: (folder / "manifest.json").unlink(),
    "version": lambda folder: (folder / "manifest.json").write_text(
        (folder / "manifest.json").read_text().replace('"format_version": 1', '"format_version": 3')
    ),
    "edited": lambda folder: (folder / "manifest.json").write_text(
        (folder / "manifest.json").read_text().replace('"updates": 4', '"updates": 5')
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over(stoker, tmp_path, damage):
    run = small_run(tmp_path, save_every=2, keep=0)
    stoker("train", **run)
    unbroken = curve(stoker, run["out"]), weights(run["out"])
    rewind(run["out"], 4)
    DAMAGE[damage](run["out"] / "checkpoints" / "step-4")
    messages = stoker("train", **run).stderr
    assert "step 4 is damaged" in messages
    assert "resuming after step 2" in messages
    assert (curve(stoker, run["out"]), weights(run["out"])) == unbroken


def test_a_run_with_no_usable_checkpoint_is_never_overwritten(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    manifest = run["out"] / "checkpoints" / "step-6" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    assert "Upgrade Stoker" in stoker.refusal("train", **run)
    manifest.unlink()
    assert "every checkpoint" in stoker.refusal("train", **run)
    shutil.rmtree(run["out"] / "checkpoints")
    assert "no checkpoint to go on from" in stoker.refusal("train", **run)
    assert weights(run["out"])


def test_a_folder_that_only_looks_like_a_run_is_left_alone(stoker, tmp_path):
    run = small_run(tmp_path)
    (run["out"] / "checkpoints").mkdir(parents=True)
    for name in ["run.toml", "metrics.jsonl", "checkpoints/model.pt"]:
        (run["out"] / name).write_text("# of another program\n")
    before = snapshot(tmp_path)
    assert "is not the folder of a run" in stoker.refusal("train", **run)
    assert snapshot(tmp_path) == before


def test_a_signal_cuts_a_long_validation_short(stoker, tmp_path):
    (tmp_path / "held-out.txt").write_text("coal and steam " * 1_000_000)
    run = small_run(tmp_path, val_data=tmp_path / "held-out.txt", val_fraction=None, eval_every=1, batch_size=1)
    process = subprocess.Popen(stoker.command("train", **run), env=stoker.env, stderr=subprocess.PIPE, text=True)
    assert any("evaluating" in line for line in process.stderr)
    process.terminate()
    assert "validation after step 1 is left out" in process.communicate()[1]
    assert [line.get("val_loss") for line in stoker.metrics(run["out"])] == [None]
    assert (run["out"] / "checkpoints" / "step-1").is_dir()


def test_export_gives_the_model_of_a_run_or_of_a_checkpoint(stoker, tmp_path):
    run = small_run(tmp_path, schedule="constant", save_every=3)
    stoker("train", **run)
    stoker("train", **run | {"steps": 3, "out": tmp_path / "short"})
    run["model"].unlink()

    def files(folder):
        return {path.name: content for path, content in snapshot(folder).items()}

    assert stoker.json("export", run["out"], out=tmp_path / "last")["step"] == 6
    assert files(tmp_path / "last") == files(run["out"] / "model")
    stoker("export", run["out"] / "checkpoints" / "step-3", out=tmp_path / "third")
    assert files(tmp_path / "third") == files(tmp_path / "short" / "model")
    stoker("export", run["out"], out=tmp_path / "third", save_dtype="bf16", overwrite=True)
    assert b'"BF16"' in Path(tmp_path / "third" / "model.safetensors").read_bytes()


def test_export_replaces_a_model_only_when_told_to(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    other = shutil.copytree(run["out"] / "model", tmp_path / "other")
    before = snapshot(tmp_path)
    assert "--overwrite" in stoker.refusal("export", run["out"], out=other)
    assert "belongs to its run" in stoker.refusal("export", run["out"], out=run["out"] / "model", overwrite=True)
    assert "is a file" in stoker.refusal("export", run["out"], out=run["data"] / "model")
    assert snapshot(tmp_path) == before


def test_a_run_outlives_the_reader_of_its_log(stoker, tmp_path):
    run = small_run(tmp_path, steps=300, val_fraction=0.2, eval_every=1)
    process = start(stoker, run, after_lines=1)
    process.stderr.close()
    process.wait()
    assert (run["out"] / "summary.json").exists()


def test_the_run_file_of_a_copied_run_means_the_copy(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    copy = shutil.copytree(run["out"], tmp_path / "copy")
    assert "resuming after step 6" in stoker("train", copy / "run.toml", steps=8).stderr
    assert (len(stoker.metrics(run["out"])), len(stoker.metrics(copy))) == (6, 8)


def test_a_mistyped_extension_can_be_taken_back(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    process = start(stoker, run | {"steps": "2M"}, after_lines=7)
    process.terminate()
    process.communicate()
    assert "earlier end of its run" in stoker("eval", model=run["out"] / "model", data=run["data"]).stderr
    steps = len(stoker.metrics(run["out"])) + 2
    assert stoker.json("train", **run | {"steps": steps})["steps"] == steps
    assert "earlier end" not in stoker("eval", model=run["out"], data=run["data"]).stderr


def test_a_new_save_dtype_is_applied_and_kept(stoker, tmp_path):
    run = small_run(tmp_path)
    stoker("train", **run)
    stoker("train", **run, save_dtype="bf16")
    stoker("train", **run)
    assert b'"BF16"' in weights(run["out"])


def test_a_checkpoint_of_version_1_goes_on_as_it_did_when_it_was_written(stoker, tmp_path):
    """The sample is never to be written again: it stands for what users have stored."""
    out = tmp_path / "run"
    checkpoint = shutil.copytree(Path(__file__).parent / "checkpoint_v1", out / "checkpoints" / "step-2")
    (out / "run.toml").write_text(json.loads((checkpoint / "manifest.json").read_text())["run"]["settings"])
    (out / "metrics.jsonl").write_text('{"step": 1}\n{"step": 2}\n')
    stoker("export", checkpoint, out=tmp_path / "exported")
    assert (tmp_path / "exported" / "tokenizer.json").exists()

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = write_config(tmp_path / "config.json", vocab_size=20, max_position_embeddings=16, **sizes)
    (tmp_path / "text.txt").write_text("the fire heats the water, and the steam turns the wheel. " * 4)
    stoker("train", out / "run.toml", model=config, data=tmp_path / "text.txt")
    later = [line[field] for line in stoker.metrics(out)[2:] for field in ("loss", "grad_norm")]
    assert later == pytest.approx([2.9088979, 1.2114285, 2.8698300, 1.0531207], rel=1e-6)
