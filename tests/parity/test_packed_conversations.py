"""Packed conversations of uneven lengths train as PyTorch trains on each one alone."""

import functools
import math

import pytest
import torch
from data.chat_data import messages, show, uneven_conversations, write_records, write_template
from small_models import VARIANTS, make_model

LENGTH = 96
STEPS = 2
RATE = 3e-3
EPS = 1e-5


class Case:
    """A step is an epoch, so that the reference need not know which examples share a batch."""

    def __init__(self, stoker, folder, family):
        config = VARIANTS[family].config | ({"n_positions": LENGTH} if family == "gpt2" else {})
        self.model = make_model(config)
        self.model.save_pretrained(folder / "base")
        data = write_records(folder / "chat.jsonl", uneven_conversations(17, longest=60))
        self.inputs = {"model": folder / "base", "tokenizer": "bytes", "data": data, "seq_len": LENGTH}
        self.inputs["chat_template"] = write_template(folder)
        examples = show(stoker, **self.inputs)
        assert max(len(example["ids"]) for example in examples) > LENGTH + 1
        self.examples = [[torch.tensor(each[key][: LENGTH + 1]) for key in ["ids", "scored"]] for each in examples]
        self.scored = sum(scored.sum().item() for _, scored in self.examples)
        optimizer = torch.optim.AdamW(self.model.parameters(), RATE, betas=(0.9, 0.95), eps=EPS, weight_decay=0)
        self.losses, self.norms = zip(*(self.step(optimizer) for _ in range(STEPS)), strict=True)

    def step(self, optimizer):
        optimizer.zero_grad()
        total = 0
        for ids, scored in self.examples:
            logits = self.model(ids[None, :-1], use_cache=False).logits[0]
            total += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[scored[1:]].sum()
        (total / self.scored).backward()
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        optimizer.step()
        return total.item() / self.scored, norm.item()


@pytest.fixture(scope="module")
def case_of(shared_stoker, tmp_path_factory):
    return functools.cache(lambda family: Case(shared_stoker, tmp_path_factory.mktemp(family), family))


def assert_trains_alike(stoker, case, out, **settings):
    schedule = {"lr": RATE, "eps": EPS, "weight_decay": 0, "schedule": "constant", "warmup_steps": 0, "epochs": STEPS}
    settings = {"batch_size": 12, "precision": "fp32", "threads": 1, "val_fraction": 0} | settings
    stoker("train", **case.inputs, **schedule, **settings, out=out)
    metrics = stoker.metrics(out)
    assert [line["loss"] for line in metrics] == pytest.approx(case.losses, abs=1e-4)
    assert [line["grad_norm"] for line in metrics] == pytest.approx(case.norms, rel=1e-3)


EVERYWHERE = {
    "micro-batches": ("mistral", {"micro_batch": 4}),
    "dp": ("qwen3", {"ranks": 2, "micro_batch": 3}),
    "cp": ("qwen3", {"ranks": 2, "cp": 2, "micro_batch": 3}),
}
ON_THE_CPU = {
    "learned positions": ("gpt2", {"micro_batch": 12}),
    "recompute": ("qwen3", {"micro_batch": 1, "recompute": "full"}),
    "padded": ("qwen3", {"micro_batch": 6, "batch_size": 18, "pack": False}),
    "pp": ("qwen3", {"ranks": 2, "pp": 2, "micro_batch": 3}),
    "tp": ("qwen3", {"ranks": 2, "tp": 2, "micro_batch": 3}),
}


@pytest.mark.parametrize("name", EVERYWHERE)
def test_training(stoker, case_of, tmp_path, device, name):
    family, settings = EVERYWHERE[name]
    assert_trains_alike(stoker, case_of(family), tmp_path / "run", device=device, **settings)


@pytest.mark.parametrize("name", ON_THE_CPU)
def test_training_in_other_ways(stoker, case_of, tmp_path, name):
    family, settings = ON_THE_CPU[name]
    assert_trains_alike(stoker, case_of(family), tmp_path / "run", device="cpu", **settings)


def test_a_head_that_leaves_out_chunks(stoker, case_of, tmp_path, device):
    """On a CPU and on this card, 1,152 rows make several chunks, of which the answers do not need all."""
    case = case_of("qwen3")
    settings = {"device": device, "micro_batch": 12, "offload": "activations", "env": {"STOKER_CUDA_HOST_CARD": "sm89"}}
    program = stoker("train", "--print-program", **case.inputs, batch_size=12, **settings).stdout
    assert case.scored <= 576 and "if any of the rows 0 to 575 is scored" in program
    assert_trains_alike(stoker, case, tmp_path / "run", **settings)


@pytest.mark.parametrize("pack", [True, False])
def test_mfu_counts_no_padding_and_the_head_for_the_scored_rows_alone(stoker, case_of, tmp_path, pack):
    """Two steps of equally many tokens, of which the second scores 60 more."""
    case = case_of("qwen3")
    records = [{"messages": messages("q" * (71 - answer), "a" * answer)} for answer in [4, 64]]
    run = case.inputs | {"data": write_records(tmp_path / "two.jsonl", records), "pack": pack, "shuffle": False}
    run |= {"device": "cpu", "batch_size": 1, "steps": 2, "val_fraction": 0}
    stoker("train", **run, out=tmp_path / "run")
    first, second = stoker.metrics(tmp_path / "run")
    assert second["tokens"] == 2 * first["tokens"]

    vocabulary, width = case.model.lm_head.weight.shape
    head = 6 * width * math.ceil(vocabulary / 64) * 64
    unscored = [
        first["tokens"] - sum(example["scored"]) for example in show(stoker, **case.inputs | {"data": run["data"]})
    ]
    blocks = 6 * sum(weight.numel() for weight in case.model.model.layers.parameters() if weight.dim() == 2)
    config = case.model.config
    query_width = config.num_attention_heads * config.head_dim
    attention = 12 * config.num_hidden_layers * query_width * (first["tokens"] + 1) / 2
    assert stoker.json("plan", **run)["flops_per_token"] == pytest.approx(head + blocks + attention)
    flops = [(head + blocks + attention) * first["tokens"] - head * rows for rows in unscored]
    work = [line["mfu"] * line["step_seconds"] for line in [first, second]]
    assert work[1] / work[0] == pytest.approx(flops[1] / flops[0], rel=1e-6)


def test_evaluation(stoker, case_of, device):
    case = case_of("qwen3")
    result = stoker.json("eval", **case.inputs, device=device, precision="fp32", threads=1, batch_size=4)
    assert result["tokens"] == case.scored
    assert result["loss"] == pytest.approx(case.losses[0], abs=1e-4)
