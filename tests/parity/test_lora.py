"""From the same adapter, packed conversations train as PEFT trains on each one alone."""

import copy
import functools
import json
import warnings
import zlib

import peft
import pytest
import reference
import torch
from data.chat_data import show, uneven_conversations, write_records, write_template
from small_models import VARIANTS, decoder, make_model

LENGTH = 96
STEPS = 2
RATE = 3e-3
EPS = 1e-5
# Rows of more than one block of codes, which two tensor ranks cut inside a block; and one key head for both.
WIDE = decoder("qwen2", 72, 4, 1, intermediate_size=150, tie_word_embeddings=True)
CASES = {
    "gpt2": (VARIANTS["gpt2"].config | {"n_positions": LENGTH}, {"target_modules": ["c_attn", "mlp.c_proj"]}),
    "qwen3": (VARIANTS["qwen3"].config, {"target_modules": "all-linear", "use_rslora": True}),
    "some": (WIDE, {"target_modules": ["q_proj", "v_proj", "up_proj", "lm_head"]}),
    "nf4": (WIDE, {"target_modules": "all-linear"}),
    "int8": (WIDE, {"target_modules": ["o_proj"]}),
}


def nf4_levels():
    """As the QLoRA paper derives them."""
    offset = 1 - (1 / 32 + 1 / 30) / 2
    positive, negative = (torch.special.ndtri(torch.linspace(offset, 0.5, count)[:-1]) for count in (9, 8))
    return torch.cat([positive, -negative, torch.zeros(1)]) / positive.max()


def rounded(weight, code):
    levels = nf4_levels() if code == "nf4" else torch.arange(-127, 128) / 127
    greatest = weight.abs().amax(1, keepdim=True)
    blocks = []
    for block in weight.split(64, 1):
        scale = greatest * (torch.round(255 * (block.abs().amax(1, keepdim=True) / greatest).sqrt()) / 255) ** 2
        blocks.append(scale * levels[((block / scale)[..., None] - levels).abs().argmin(-1)])
    return torch.cat(blocks, 1)


class Case:
    """A step is an epoch, so that the reference need not know which examples share a batch."""

    def __init__(self, stoker, folder, name):
        config, options = CASES[name]
        self.folder = folder
        self.base = make_model(config)
        self.base.save_pretrained(folder / "base")
        self.code = name if name in ("nf4", "int8") else "none"
        self.start = self.adapt(options)
        data = write_records(folder / "chat.jsonl", uneven_conversations(11, longest=60))
        self.inputs = {"model": folder / "base", "tokenizer": "bytes", "data": data, "seq_len": LENGTH}
        self.inputs["chat_template"] = write_template(folder)
        examples = show(stoker, **self.inputs)
        self.examples = [[torch.tensor(each[key][: LENGTH + 1]) for key in ["ids", "scored"]] for each in examples]
        self.inputs |= {"adapter": folder / "start", "quantize_base": self.code, "precision": "fp32", "threads": 1}
        model = copy.deepcopy(self.start)
        factors = [tensor for tensor in model.parameters() if tensor.requires_grad]
        optimizer = torch.optim.AdamW(factors, RATE, betas=(0.9, 0.95), eps=EPS, weight_decay=0.1)
        self.losses, self.norms = zip(*(self.step(model, optimizer) for _ in range(STEPS)), strict=True)
        self.last_loss = self.loss(model).item()

    def frozen(self):
        model = copy.deepcopy(self.base)
        for name, tensor in model.named_parameters():
            if self.code != "none" and name.endswith("_proj.weight"):
                tensor.data = rounded(tensor.data, self.code)
        return model

    def adapt(self, options):
        with warnings.catch_warnings(action="ignore"):
            model = peft.get_peft_model(self.frozen(), peft.LoraConfig("CAUSAL_LM", r=3, lora_alpha=5, **options))
            for name, tensor in model.named_parameters():
                if tensor.requires_grad:
                    tensor.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
            model.save_pretrained(self.folder / "start", save_embedding_layers="lm_head" in options["target_modules"])
        return model

    def loss(self, model):
        total = 0
        for ids, scored in self.examples:
            logits = model(ids[None, :-1], use_cache=False).logits[0]
            total += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[scored[1:]].sum()
        return total / sum(scored.sum() for _, scored in self.examples)

    def step(self, model, optimizer):
        optimizer.zero_grad()
        loss = self.loss(model)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item(), norm.item()

    def train(self, stoker, out, **settings):
        schedule = {"lr": RATE, "eps": EPS, "schedule": "constant", "warmup_steps": 0, "epochs": STEPS}
        stoker("train", **self.inputs | schedule | {"batch_size": 8, "val_fraction": 0, "out": out} | settings)
        metrics = stoker.metrics(out)
        return [line["loss"] for line in metrics], [line["grad_norm"] for line in metrics]

    def assert_trains_alike(self, stoker, out, **settings):
        losses, norms = self.train(stoker, out, **settings)
        assert losses == pytest.approx(self.losses, abs=1e-4)
        assert norms == pytest.approx(self.norms, rel=1e-3)
        assert self.loss(self.reload(out / "adapter")).item() == pytest.approx(self.last_loss, abs=1e-4)

    def reload(self, folder):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model = peft.PeftModel.from_pretrained(self.frozen(), folder)
        # PEFT warns of any adapter on a tied head.
        assert [str(warning.message) for warning in caught if "tie_word_embeddings" not in str(warning.message)] == []
        return model


@pytest.fixture(scope="module")
def case_of(shared_stoker, tmp_path_factory):
    return functools.cache(lambda name: Case(shared_stoker, tmp_path_factory.mktemp(name), name))


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
@pytest.mark.parametrize("name", CASES)
def test_training_reloading_and_merging(stoker, case_of, tmp_path, device, name):
    case = case_of(name)
    case.assert_trains_alike(stoker, tmp_path / "run", device=device, micro_batch=4)
    assert not (tmp_path / "run/model").exists()
    scoring = {key: case.inputs[key] for key in ("data", "seq_len", "quantize_base", "precision", "threads")}
    loss = stoker.json("eval", model=tmp_path / "run", device=device, **scoring)["loss"]
    assert loss == pytest.approx(case.last_loss, abs=1e-4)

    # Merging takes the base as it is stored.
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(case.base), tmp_path / "run/adapter")
    for source in ("run", "run/adapter"):
        stoker("export", tmp_path / source, "--merge", "--overwrite", out=tmp_path / "merged")
        merged = reference.load_without_warnings(tmp_path / "merged")
        assert case.loss(merged).item() == pytest.approx(case.loss(adapted).item(), abs=1e-4)
        assert torch.equal(merged.get_input_embeddings().weight, case.base.get_input_embeddings().weight)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("some", {"ranks": 2, "tp": 2, "micro_batch": 8}),  # an adapter on a head of two chunks
        ("some", {"ranks": 4, "pp": 2, "zero": 1, "recompute": "selective"}),
        ("qwen3", {"ranks": 2, "tp": 2, "sequence_parallel": False, "recompute": "full"}),
        ("gpt2", {"ranks": 4, "pp": 4}),
        ("nf4", {"ranks": 4, "tp": 2, "zero": 3}),
        ("int8", {"ranks": 2, "cp": 2, "zero": 2, "offload": "all"}),
        ("nf4", {"ranks": 2, "zero": 3, "device": "cuda-host", "recompute": "full", "offload": "activations"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(f"{key}={value[key]}" for key in value),
)
def test_layouts(stoker, case_of, tmp_path, request, name, settings):
    if settings.get("device"):
        request.getfixturevalue("cuda_host")
    case_of(name).assert_trains_alike(stoker, tmp_path / "run", **{"device": "cpu", "micro_batch": 2} | settings)


@pytest.mark.parametrize(("name", "precision", "error"), [("nf4", "bf16", 0.02), ("qwen3", "fp8", 0.1)])
def test_narrow_formats_stay_near(stoker, case_of, tmp_path, device, name, precision, error):
    case = case_of(name)
    losses, norms = case.train(stoker, tmp_path / "run", device=device, precision=precision, epochs=1)
    assert losses[0] == pytest.approx(case.losses[0], abs=error)
    assert norms[0] == pytest.approx(case.norms[0], rel=2 * error)


def test_generation(stoker, case_of, device):
    case = case_of("some")
    inputs = {key: case.inputs[key] for key in ("model", "adapter", "tokenizer", "precision")}
    ids = stoker.json("generate", prompt="coal", max_tokens=6, temperature=0, device=device, **inputs)["ids"]
    assert ids == reference.greedy(case.start, list(b"coal"), 6)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"use_dora": True}, "`use_dora`"),
        ({"modules_to_save": ["norm"]}, "`modules_to_save`"),
        ({"bias": "all"}, "`bias`"),
        ({"rank_pattern": {"q_proj": 2}}, "`rank_pattern`"),
        ({"layers_to_transform": 0}, "`layers_to_transform`"),
        ({"init_lora_weights": "pissa"}, "`init_lora_weights`"),
        ({"peft_type": "IA3"}, "`peft_type`"),
        ({"r": "3"}, "`r`"),
        ({"r": 4}, "q_proj.lora_A.weight of the shape [4, 72]"),
        ({"target_modules": ["k_proj"]}, "lacks the tensor base_model.model.model.layers.0.self_attn.k_proj"),
    ],
    ids=str,
)
def test_an_adapter_that_peft_would_compute_otherwise_is_refused(stoker, case_of, tmp_path, changes, words):
    case = case_of("some")
    config = json.loads((case.folder / "start/adapter_config.json").read_text())
    (tmp_path / "adapter_config.json").write_text(json.dumps(config | changes))
    (tmp_path / "adapter_model.safetensors").symlink_to(case.folder / "start/adapter_model.safetensors")
    assert words in stoker.refusal("eval", **case.inputs | {"adapter": tmp_path})


def test_an_adapter_of_another_model_is_refused(stoker, case_of):
    inputs = case_of("gpt2").inputs | {"adapter": case_of("some").inputs["adapter"]}
    assert "has no place in the model" in stoker.refusal("eval", **inputs)
