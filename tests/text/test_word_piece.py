"""WordPiece against the `tokenizers` library, and BERT's vocab.txt and saved files against Transformers."""

import json
from pathlib import Path

import huggingface_hub
import pytest
from tokenizer_reference import WHOLE_CORPUS, assert_same, assert_same_on_the_corpus, random_texts, show, write_lines
from tokenizers import AddedToken, Tokenizer, decoders, models, processors
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ODD_TEXTS = [
    "[CLS] a [MASK]b[SEP][mask] [UNK] [PAD] ##a a##b",
    "\x00",
    " \t\n",
    "a\x00b\ufffdc\x7fd\u200be\xadf\ue000g\U000e0001h\x0ci",
    "Crème BRÛLÉE İstanbul ΟΔΟΣ Ǆ ẞ ǅ \u0301 a\x00\u0301",
    "猫a猫\U00020000\U0002b81f\U0002b820\U0002b920\uf900\U0002f800かが한국어",
    "do not , I 'm ' s n't . ? ! $5+3^2`~|",
    "Stoke stoke STOKE <fresh> a<fresh>b <FRESH> firebox Firebox",
    *(letter * count for letter in ("a", "é", "e\u0301", "한") for count in (33, 34, 99, 100, 101)),
]
TEXTS = ODD_TEXTS + random_texts("word piece", 400)


def vocabulary(marker="##"):
    """Most characters and short stretches of some texts, at the start of a word and inside one."""
    text = "".join(ODD_TEXTS + random_texts(0, 60))
    words = (text + norm.BertNormalizer().normalize_str(text)).split()
    pieces = sorted({word[at : at + size] for word in words for size in (1, 2, 5) for at in range(len(word))})
    starts = [piece for index, piece in enumerate(pieces) if index % 11 or piece.isascii()]
    middles = [marker + piece for index, piece in enumerate(pieces) if index % 13 or piece.isascii()]
    return list(dict.fromkeys(SPECIALS + starts + middles))


def word_piece(marker="##", longest=100, added=(), **stages):
    ids = {token: index for index, token in enumerate(vocabulary(marker))}
    model = models.WordPiece(ids, continuing_subword_prefix=marker, max_input_chars_per_word=longest)
    tokenizer = Tokenizer(model)
    usual = {
        "normalizer": norm.BertNormalizer(),
        "pre_tokenizer": pre.BertPreTokenizer(),
        "post_processor": processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        "decoder": decoders.WordPiece(marker),
    }
    for name, stage in (usual | stages).items():
        setattr(tokenizer, name, stage)
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.add_tokens(list(added))
    return tokenizer


PIPELINES = {
    "uncased": {},
    "cased": {"normalizer": norm.BertNormalizer(lowercase=False)},
    "accents-kept": {"normalizer": norm.BertNormalizer(strip_accents=False, handle_chinese_chars=False)},
    "unclean": {"normalizer": norm.BertNormalizer(clean_text=False, strip_accents=True, lowercase=False)},
    "template": {
        "post_processor": processors.TemplateProcessing(
            single="[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
        ),
        "decoder": decoders.WordPiece(cleanup=False),
    },
    "added": {
        "added": ["Firebox", "猫で", AddedToken("<fresh>", normalized=False), AddedToken("stoke", single_word=True)]
    },
    "other-marker": {"marker": "@", "longest": 4},
    "no-marker": {"marker": ""},
    "unsplit": {"normalizer": None, "pre_tokenizer": None},
    "bytes": {"pre_tokenizer": pre.ByteLevel()},
}


def shown_for(stoker, tmp_path, tokenizer):
    return show(stoker, tokenizer, write_lines(tmp_path / "texts.jsonl", TEXTS), len(TEXTS))


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(stoker, tmp_path, name):
    reference = word_piece(**PIPELINES[name])
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same(shown_for(stoker, tmp_path, tmp_path), reference, TEXTS)


def write_folder(folder, files):
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(vocabulary()) + "\n", encoding="utf-8")
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def with_config(**keys):
    return {"tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True, **keys}}


NEW_ID = len(vocabulary())
FOLDERS = {
    "uncased": with_config(),
    "cased": with_config(do_lower_case=False),
    "options": with_config(strip_accents=False, tokenize_chinese_chars=False),
    "renamed": with_config(unk_token="[PAD]", cls_token="[MASK]", additional_special_tokens=["the"]),
    "added-in-config": with_config(
        added_tokens_decoder={
            NEW_ID: {"content": "Firebox", "normalized": True, "special": False},
            NEW_ID + 1: {"content": "<fresh>", "normalized": False, "special": True},
        }
    ),
    "added-in-file": with_config() | {"added_tokens.json": {"firebox": NEW_ID, "<fresh>": NEW_ID + 1}},
}


def train_and_export(stoker, tmp_path, tokenizer):
    config = {"model_type": "gpt2", "n_embd": 8, "n_head": 1, "n_layer": 1, "n_positions": 8}
    (tmp_path / "config.json").write_text(json.dumps(config))
    settings = {"steps": 1, "seq_len": 8, "batch_size": 1, "val_fraction": 0, "device": "cpu", "out": tmp_path / "run"}
    stoker("train", model=tmp_path / "config.json", tokenizer=tokenizer, data=tmp_path / "texts.jsonl", **settings)
    return tmp_path / "run" / "model"


@pytest.mark.parametrize("name", FOLDERS)
def test_vocab_txt_and_its_export_are_as_in_transformers(stoker, tmp_path, name):
    folder = write_folder(tmp_path / "bert", FOLDERS[name])
    shown = shown_for(stoker, tmp_path, folder)
    assert_same(shown, AutoTokenizer.from_pretrained(folder).backend_tokenizer, TEXTS)

    model = train_and_export(stoker, tmp_path, folder / "vocab.txt")
    assert AutoTokenizer.from_pretrained(model)(TEXTS).input_ids == [example["ids"] for example in shown]
    assert_same(shown, Tokenizer.from_file(str(model / "tokenizer.json")), TEXTS)


@pytest.mark.parametrize("files", [{}, with_config()], ids=["no-config", "config-disagrees"])
def test_export_of_a_cased_tokenizer_json_keeps_its_ids(stoker, tmp_path, files):
    folder = write_folder(tmp_path / "bert", files)
    reference = word_piece(**PIPELINES["cased"])
    reference.save(str(folder / "tokenizer.json"))
    shown = shown_for(stoker, tmp_path, folder)
    assert_same(shown, reference, TEXTS)
    assert any("disagree on do_lower_case" in line for line in stoker.warnings) == bool(files)

    loaded = AutoTokenizer.from_pretrained(train_and_export(stoker, tmp_path, folder))
    assert loaded(TEXTS).input_ids == [example["ids"] for example in shown]
    assert (loaded.pad_token_id, loaded.mask_token_id) == (0, 4)


def test_a_bare_vocab_txt_from_windows_is_lower_cased_with_a_warning(stoker, tmp_path):
    (tmp_path / "TOKENS.TXT").write_bytes("\r\n".join(vocabulary()).encode("utf-8-sig"))
    assert_same(shown_for(stoker, tmp_path, tmp_path / "TOKENS.TXT"), word_piece(), TEXTS)
    assert any('"do_lower_case": false' in line for line in stoker.warnings)


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-cased", "bert-base-multilingual-cased"])
def test_real_tokenizer_on_the_corpus(stoker, tmp_path, test_data, name):
    try:
        # By name, since a mirror may serve files and not list them.
        for file in ["tokenizer.json", "tokenizer_config.json", "vocab.txt"]:
            folder = Path(huggingface_hub.hf_hub_download(f"google-bert/{name}", file)).parent
    except OSError as error:
        pytest.skip(f"{name} cannot be fetched from the hub: {error}")
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [*TEXTS, (test_data / "corpus" / "udhr_multilingual.txt").read_text(encoding="utf-8")]
    data = write_lines(tmp_path / "texts.jsonl", texts)
    shown = show(stoker, folder, data, len(texts))
    assert_same(shown, reference, texts)
    same_from_vocab_txt = show(stoker, folder / "vocab.txt", data, len(texts)) == shown
    assert same_from_vocab_txt
    if WHOLE_CORPUS:
        for source in (folder, folder / "vocab.txt"):
            assert_same_on_the_corpus(stoker, tmp_path, test_data, source, reference)
