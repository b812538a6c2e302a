"""Recompute, offload, and fitting a run to a limit."""

import re
import shutil
import tomllib

import pytest
from small_run import curve, small_run, weights, write_config, write_text

MIB = 1 << 20


def recorded(out):
    return tomllib.loads((out / "run.toml").read_text())


@pytest.fixture
def long_run(tmp_path):
    """Its activations take 17 MiB a sequence, and all its state 3 MiB."""
    run = small_run(tmp_path, seq_len=512, batch_size=2, steps=2, save_every=1)
    sizes = {"hidden_size": 24, "intermediate_size": 320, "num_hidden_layers": 8, "max_position_embeddings": 512}
    write_config(run["model"], **sizes)
    write_text(run["data"], 4096)
    return run


def least_limit(stoker, run, **settings):
    """What a refusal says would do, in MiB."""
    message = stoker.refusal("train", memory_limit="1MiB", **run, **settings)
    return int(re.search(r"--memory-limit (\d+)MiB", message)[1])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_recompute_and_offload_change_no_bit(stoker, tmp_path, device, precision):
    run = small_run(tmp_path, device=device, precision=precision, save_dtype="fp32", dropout=0.1, steps=2)
    run |= {"micro_batch": 1, "batch_size": 2, "seq_len": 8, "warmup_steps": 0}
    write_config(run["model"], model_type="qwen3", num_hidden_layers=3, head_dim=8, bos_token_id=256, eos_token_id=256)
    plain = stoker.json("train", recompute="none", offload="none", **run)
    for seed, savings in enumerate(
        [
            {"recompute": "selective", "offload": "optimizer"},
            {"recompute": "full", "offload": "none"},
            {"recompute": "none", "offload": "activations", "graphs": False},
            {"recompute": "full", "recompute_blocks": 1, "offload": "all"},
        ]
    ):
        out = tmp_path / f"saving{seed}"
        summary = stoker.json("train", env={"STOKER_CUDA_HOST_SEED": seed}, **run | savings | {"out": out})
        assert curve(stoker, out) == curve(stoker, run["out"])
        assert weights(out) == weights(run["out"])
        assert summary["layout"] == plain["layout"] | {name: savings[name] for name in ("recompute", "offload")}
        assert summary["memory"]["activations"] < plain["memory"]["activations"]
        assert (summary["memory"]["optimizer"] == 0) == (savings["offload"] in ("optimizer", "all"))


def test_a_run_resumes_with_other_savings_and_gives_the_same_bits(stoker, tmp_path, device):
    run = small_run(tmp_path, device=device, precision="bf16", schedule="constant", warmup_steps=0, seq_len=8)
    run |= {"micro_batch": 1, "batch_size": 1, "steps": 3}
    stoker("train", **run)
    out = tmp_path / "changing"
    for steps, offload in [(1, "all"), (2, "none"), (3, "optimizer")]:
        stoker("train", **run | {"out": out, "steps": steps, "offload": offload})
    assert curve(stoker, out) == curve(stoker, run["out"])
    assert weights(out) == weights(run["out"])


def test_a_limit_is_met_by_the_cheapest_means_and_changes_no_result(stoker, long_run, tmp_path):
    stoker("train", micro_batch=1, **long_run)
    expected = curve(stoker, long_run["out"])
    fresh = long_run | {"out": tmp_path / "unused"}
    limits = {
        ("none", None): least_limit(stoker, fresh, recompute="none"),
        ("selective", 4): least_limit(stoker, fresh, recompute="selective", recompute_blocks=4),
        ("full", 4): least_limit(stoker, fresh, recompute="full", recompute_blocks=4),
    }
    for (kind, blocks), limit in limits.items():
        out = tmp_path / kind
        done = stoker("train", memory_limit=f"{limit}MiB", **long_run | {"out": out})
        settings = recorded(out)
        assert (settings["batch-size"], settings["micro-batch"], settings["offload"]) == (2, 1, "none")
        assert settings["recompute"] == kind
        # The limit is rounded up to a whole MiB, which is more than a selective block saves.
        assert settings.get("recompute-blocks") in ([blocks - 1, blocks] if blocks else [None])
        assert f"fit     micro-batch 1, recompute {kind}" in done.stderr
        assert "longer than micro-batch 2, recompute none, offload none, which needs" in done.stderr
        assert curve(stoker, out) == expected


def test_a_resume_keeps_its_choices_until_the_limit_changes(stoker, long_run):
    limit = least_limit(stoker, long_run)
    out = long_run["out"]
    stoker("train", memory_limit=f"{limit}MiB", **long_run)
    stoker("train", out=out, steps=3)
    assert (recorded(out)["memory-limit"], recorded(out)["recompute"]) == (limit * MIB, "full")
    stoker("train", out / "run.toml", steps=4, memory_limit="1GB")
    assert [recorded(out).get(name) for name in ("micro-batch", "recompute", "recompute-blocks")] == [2, "none", None]
    stoker("train", out=out, steps=5, memory_limit=limit * MIB)
    assert (recorded(out)["micro-batch"], recorded(out)["recompute"]) == (1, "full")


def test_a_kind_of_recompute_without_a_count_means_all_blocks_on_resume_too(stoker, long_run, tmp_path):
    out = long_run["out"]
    for steps, words in [(0, ["--out", out]), (2, [out / "run.toml"])]:
        stoker("train", recompute="full", recompute_blocks=4, **long_run | {"steps": steps + 1})
        stoker("train", *words, recompute="full", steps=steps + 2)
        assert (recorded(out)["recompute"], recorded(out).get("recompute-blocks")) == ("full", None)
    stoker("train", out / "run.toml", recompute_blocks=6, steps=5)
    assert (recorded(out)["recompute"], recorded(out)["recompute-blocks"]) == ("full", 6)
    copy = shutil.copy(out / "run.toml", tmp_path / "copy.toml")
    stoker("train", copy, recompute="none", steps=1, out=tmp_path / "other")


@pytest.mark.parametrize("layout", [{}, {"ranks": 2, "pp": 2}], ids=["alone", "pipeline"])
def test_the_choices_in_a_runs_own_file_give_way_to_less_memory(stoker, long_run, layout):
    long_run |= layout
    limit = least_limit(stoker, long_run)
    file = long_run["out"] / "run.toml"
    stoker("train", **long_run)
    file.write_text(file.read_text() + f"memory-limit = {limit * MIB}\n")
    assert "without --recompute" in stoker.refusal("train", file, steps=3, recompute="none")
    stoker("train", file, steps=3)
    assert (recorded(file.parent)["micro-batch"], recorded(file.parent)["recompute"]) == (1, "full")


def test_a_refusal_gives_the_breakdown_the_shortfall_and_what_would_fit(stoker, long_run):
    limit = f"{least_limit(stoker, long_run) + 2}MiB"
    message = stoker.refusal("train", memory_limit=limit, micro_batch=2, recompute="none", offload="none", **long_run)
    assert re.search(r"MiB too little\. The program takes .*weights .*activations .*and the reserve", message)
    assert "It fits without --micro-batch and --recompute, with --seq-len 64 or with --memory-limit" in message
    assert not long_run["out"].exists()
    stoker("train", memory_limit=limit, micro_batch=2, recompute="none", **long_run | {"seq_len": 64})


def test_all_ranks_fit_alike(stoker, long_run, tmp_path):
    run = long_run | {"ranks": 2, "pp": 2}
    stoker("train", **run)
    out = tmp_path / "limited"
    limit = least_limit(stoker, run | {"out": out}, recompute="full", recompute_blocks=2)
    stoker("train", memory_limit=f"{limit}MiB", **run | {"out": out})
    assert (recorded(out)["recompute"], recorded(out)["recompute-blocks"]) == ("full", 2)
    assert curve(stoker, out) == curve(stoker, run["out"])


def test_eval_and_generate_keep_to_a_limit(stoker, long_run):
    model = {name: long_run[name] for name in ("model", "tokenizer", "device")}
    assert "--memory-limit is 1.00 MiB" in stoker.refusal("eval", data=long_run["data"], memory_limit="1MiB", **model)
    assert "--memory-limit is 1.00 MiB" in stoker.refusal("generate", prompt="a", memory_limit="1MiB", **model)


@pytest.mark.parametrize(
    ("text", "size"), [("80GB", 80e9), ("1.5 gib", 1.5 * 2**30), ("512Mi", 2**29), ("1e9", 1e9), ("900_000kB", 9e8)]
)
def test_sizes_take_units(stoker, tmp_path, text, size):
    run = small_run(tmp_path, steps=1, memory_limit=text)
    stoker("train", **run)
    assert recorded(run["out"])["memory-limit"] == size


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        *[("a size such as", {"memory_limit": text}) for text in ("lots", "GB", "5iB", "5MKB", "1e30", "50%")],
        ("at least 1", {"memory_limit": "0GB"}),
        ("needs --recompute", {"recompute_blocks": 1}),
        ("has 2 blocks", {"recompute": "full", "recompute_blocks": 3}),
        ("The nearest is activations", {"offload": "activation"}),
    ],
)
def test_bad_settings_are_refused_by_name(stoker, tmp_path, words, settings):
    assert words in stoker.refusal("train", **small_run(tmp_path, **settings))
