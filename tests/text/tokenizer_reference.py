"""Texts that are hard to tokenize, and the comparison of `stoker prepare --show` with the `tokenizers` library."""

import json
import os
import random
import sys

END = "<|endoftext|>"
WHOLE_CORPUS = bool(os.environ.get("STOKER_TEST_WHOLE_CORPUS"))

# Bits of text at which stages, and versions of Unicode, are likely to disagree.
ATOMS = [
    *["the", "The", "fire", "stoke", "coal", "ing", "er", "a", "aa", "b", "ab", "x", "I", "_", "Việt", "уголь"],
    *[" "] * 12,
    *["  ", "   ", "\n", "\n\n", "\r\n", "\r", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"],
    *["'", "'s", "'S", "'ſ", "'t", "'re", "'RE", "'ve", "'m", "'ll", "'lL", "'d", "'l"],
    *["0", "1", "23", "4567", "²", "½", "Ⅷ", "٣", "\U00011de0", ".", ",", "...", "!", "-", "/", "$", "(", "\x00"],
    *["猫", "である", "。", "、", "か\u3099", "ｶﾞ", "한", "\u1112\u1161", "\u11ab", "\u11a7", "क्ष", "\u0bc6", "\u0bbe"],
    *["é", "e", "\u0301", "\u0323", "\u0345", "\u1df6", "\u212b", "İ", "Σ", "ß", "ﬁ", "¨", "\U00011935\U00011930"],
    *["😀", "👩\u200d🔧", "\ufe0f", "\U00010d50", "\U0002ebf0", "\U0001171e", "\ufeff", "▁", "▁▁", "Ġ", "<0x0A>"],
    *[END, "<s>", "</s>", "<", ">", "<|", "<left>", "<right>", "<both>", "<Low>", "<low>", "<|im_start|>"],
]
EVERY_CHARACTER = [chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point <= 0xDFFF]


def random_texts(seed, count):
    rng = random.Random(seed)

    def atom():
        return rng.choice(ATOMS) if rng.random() < 0.97 else EVERY_CHARACTER[rng.randrange(0x1F000)]

    texts = ["".join(atom() for _ in range(rng.choice([1, 2, 3, 5, 10, 40]))) for _ in range(count)]
    runs = ["".join(rng.choices(letters, k=400)) for letters in ("a", "ab", " ", " \n", "1", "猫で", "\u0301\u0323")]
    return texts + runs


def show(stoker, tokenizer_path, data, count):
    done = stoker("prepare", show=count, json=True, tokenizer=tokenizer_path, data=data)
    return [json.loads(line) for line in done.stdout.split("\n") if line]


def write_lines(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def assert_same(shown, reference, texts, end=None):
    assert len(shown) == len(texts)
    ending = [reference.token_to_id(end)] if end else []
    expected = [encoding.ids + ending for encoding in reference.encode_batch_fast(texts)]
    decoded = reference.decode_batch(expected, skip_special_tokens=False)
    for text, example, ids, round_trip in zip(texts, shown, expected, decoded, strict=True):
        # Not compared in the assertion itself, whose report on a megabyte would take minutes.
        same = example["ids"] == ids, example["text"] == round_trip
        assert same == (True, True), f"{text[:200]!a} gave {example['ids'][:100]}, not {ids[:100]}"


def assert_same_on_the_corpus(stoker, tmp_path, test_data, folder, reference, end=None):
    files = sorted((test_data / "corpus").glob("*.txt"))
    documents = [file.read_bytes().decode("utf-8-sig").replace("\r\n", "\n") for file in files]
    assert documents
    assert_same(show(stoker, folder, files, len(files)), reference, documents, end)

    # Lines add only starts and ends of texts to what the documents show.
    lines = [line for document in documents for line in document.split("\n") if line]
    texts = lines[:: 1 if WHOLE_CORPUS else 16] + random_texts(folder.name, 2000)
    assert_same(show(stoker, folder, write_lines(tmp_path / "lines.jsonl", texts), len(texts)), reference, texts, end)
