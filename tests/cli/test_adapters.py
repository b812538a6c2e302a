"""Runs that train an adapter: their settings, files and memory."""

import json
import re
import shutil
import struct
import tomllib

import pytest
from data.chat_data import uneven_conversations, write_records
from small_run import curve, small_run

GIB = 1 << 30


@pytest.fixture
def tuning(stoker, tmp_path):
    """Settings that tune a model which has been trained a little."""
    run = small_run(tmp_path, steps=2)
    stoker("train", **run)
    return run | {"model": run["out"] / "model", "tokenizer": None, "out": tmp_path / "tuned", "lora_rank": 2}


def factors(out):
    return (out / "adapter/adapter_model.safetensors").read_bytes()


def test_a_fresh_adapter_changes_nothing_and_only_it_is_trained(stoker, tuning):
    run = tuning | {"shuffle": False, "batch_size": 42, "lora_targets": "q_proj,mlp.down_proj"}
    summary = stoker.json("train", **run)
    base = stoker.json("eval", model=run["model"], data=run["data"], seq_len=16, precision="fp32", device="cpu")
    first, second = (line[1] for line in curve(stoker, run["out"]))
    assert first == pytest.approx(base["loss"], abs=1e-6)
    assert second < first
    assert summary["trained_parameters"] == 2 * (2 * (24 + 24) + 2 * (40 + 24))
    assert summary["memory"]["gradients"] < summary["memory"]["weights"] / 10
    assert summary["memory"]["optimizer"] == 2 * summary["memory"]["gradients"]
    config = json.loads((run["out"] / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["target_modules"]) == (2, 4, ["q_proj", "down_proj"])
    assert config["base_model_name_or_path"] == str(run["model"])
    names = {path.name for path in (run["out"] / "adapter").iterdir()}
    assert {"tokenizer.json", "generation_config.json"} <= names
    assert "config.json" not in names

    program = stoker("train", print_program=True, **run | {"out": run["out"].with_name("other")}).stdout
    assert len(re.findall(r" linear_weight_gradient\b", program)) == 4
    assert "embedding_backward" not in program


@pytest.mark.parametrize("options", [{"quantize_base": "nf4", "precision": "bf16"}, {"optimizer": "muon"}], ids=str)
def test_it_resumes_exports_and_plans_as_any_run(stoker, tuning, tmp_path, options):
    run = tuning | options | {"schedule": "constant", "warmup_steps": 0, "steps": 4, "dropout": 0.1}
    plan = stoker.json("plan", **run)
    summary = stoker.json("train", **run)
    assert plan["memory"] == summary["memory"]
    saved = sum(path.stat().st_size for path in (run["out"] / "checkpoints").rglob("*.safetensors"))
    assert 0 < saved - plan["checkpoint_bytes"] < 8192

    broken = tmp_path / "broken"
    stoker("train", **run | {"out": broken, "steps": 2})
    stoker("train", broken / "run.toml", steps=4)
    assert curve(stoker, broken) == curve(stoker, run["out"])
    assert factors(broken) == factors(run["out"])
    stoker("export", broken, out=tmp_path / "exported/adapter")
    assert factors(tmp_path / "exported") == factors(run["out"])
    assert "--lora-rank is 3 but was 2" in stoker.refusal("train", **run | {"lora_rank": 3})


def test_an_adapter_is_trained_further_with_its_own_shape(stoker, tuning, tmp_path):
    stoker("train", lora_alpha=7, lora_targets=["v_proj"], **tuning)
    further = tuning | {"model": tuning["out"], "lora_rank": None, "out": tmp_path / "further"}
    assert "--lora-rank is not that of the --adapter" in stoker.refusal("train", **further | {"lora_rank": 3})
    stoker("train", **further)
    recorded = tomllib.loads((further["out"] / "run.toml").read_text())
    assert [recorded[f"lora-{key}"] for key in ("rank", "alpha", "targets")] == [2, 7, ["v_proj"]]
    assert curve(stoker, further["out"])[0][1] < curve(stoker, tuning["out"])[0][1]
    # Its start may go on too, and targets may be spelt in any way.
    stoker("train", **tuning | {"steps": 3, "lora_targets": "self_attn.v_proj"})
    stoker("train", **further | {"steps": 3})
    assert "--lora-targets changed" in stoker.refusal("train", **tuning | {"steps": 4, "lora_targets": "q_proj"})


def test_an_adapter_brings_the_seed_of_a_fresh_base(stoker, tmp_path):
    run = small_run(tmp_path, lora_rank=2, seed=7, steps=1, val_fraction=None, val_data=tmp_path / "text.txt")
    summary = stoker.json("train", **run)
    scoring = {key: run[key] for key in ("data", "seq_len", "precision", "device")}
    assert stoker.json("eval", model=run["out"], **scoring)["loss"] == pytest.approx(summary["val_loss"], abs=1e-6)


def test_a_quantized_base_is_scored_without_an_adapter(stoker, tuning):
    scoring = {key: tuning[key] for key in ("model", "data", "seq_len", "precision", "device")}
    plain, int8, nf4 = (stoker.json("eval", quantize_base=code, **scoring)["loss"] for code in ("none", "int8", "nf4"))
    assert 0 < abs(int8 - plain) < abs(nf4 - plain) < 0.02


def test_merging_needs_the_very_base(stoker, tuning, tmp_path):
    stoker("train", **tuning)
    moved = shutil.copytree(tuning["model"], tmp_path / "moved")
    weights = tuning["model"] / "model.safetensors"
    stoker("train", tmp_path / "run/run.toml", steps=3)
    assert weights.read_bytes() != (moved / "model.safetensors").read_bytes()
    for source in (tuning["out"], tuning["out"] / "adapter"):
        assert "is not the base" in stoker.refusal("export", source, "--merge", out=tmp_path / "merged")
    assert "trained on other weights" in stoker("eval", model=tuning["out"], data=tuning["data"]).stderr
    assert "--model" in stoker.refusal("train", **tuning | {"steps": 3})
    assert "would replace" in stoker.refusal("export", tuning["out"], "--merge", "--overwrite", model=moved, out=moved)
    stoker("export", tuning["out"], "--merge", model=moved, out=tmp_path / "merged")
    assert (tmp_path / "merged/model.safetensors").exists()
    stoker("train", **tuning | {"model": moved})
    assert "would replace" in stoker.refusal("export", tuning["out"], "--overwrite", out=moved)
    assert "trained on other weights" not in stoker("eval", model=tuning["out"], data=tuning["data"]).stderr
    assert "trained all weights" in stoker.refusal("export", tmp_path / "run", "--merge", out=tmp_path / "other")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lora_rank": 2, "lora_targets": "query"}, "It has q_proj, k_proj, v_proj, o_proj"),
        ({"lora_alpha": 2}, "--lora-alpha has no effect"),
        ({"quantize_base": "nf4"}, "needs --lora-rank"),
        ({"lora_rank": 2, "quantize_base": "int8", "precision": "fp8"}, "round each weight twice"),
        ({"adapter": "."}, "has no adapter_config.json"),
    ],
    ids=str,
)
def test_settings_that_cannot_take_effect_are_refused(stoker, tmp_path, settings, words):
    for command in ("train", "plan"):
        assert words in stoker.refusal(command, **small_run(tmp_path, **settings))


@pytest.mark.parametrize("is_trained", [True, False])
def test_it_warns_of_tokens_whose_frozen_embeddings_were_never_trained(stoker, tuning, tmp_path, is_trained):
    weights = tuning["model"] / "model.safetensors"
    content = bytearray(weights.read_bytes())
    header = 8 + struct.unpack_from("<Q", content)[0]
    end = header + json.loads(content[8:header])["model.embed_tokens.weight"]["data_offsets"][1]
    if not is_trained:
        content[end - 4 * 24 : end] = bytes(4 * 24)
    weights.write_bytes(content)
    (tmp_path / "chat.jinja").write_text("{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}")
    data = write_records(tmp_path / "chat.jsonl", uneven_conversations(8, longest=10))
    done = stoker("train", **tuning | {"data": data, "chat_template": tmp_path / "chat.jinja", "seq_len": 64})
    assert ("writes <|endoftext|>, which this model seems never" in done.stderr) != is_trained


def test_qlora_fits_small_cards(stoker):
    run = {"lora_rank": 8, "quantize_base": "nf4", "seq_len": 2048, "micro_batch": 1, "recompute": "full", "gpus": 1}
    assert stoker.json("plan", model="llama3.1-8b", gpu="rtx4090", **run)["memory"]["total"] < 7.4 * GIB
    assert stoker.json("plan", model="llama3.1-70b", gpu="l40s", **run)["fits"]
