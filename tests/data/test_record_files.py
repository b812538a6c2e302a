"""Every format of records, as people save it, gives the ids of the clean JSON Lines file."""

import csv
import gzip
import io
import json
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chat_data import messages, show, write_records, write_template
from parity.stoker_program import Stoker

# What version 1 made of OLD_RECORDS with the `bytes` tokenizer.
OLD_RECORDS = '{"text": "ab"}\n{"body": 1}\n{"text": "cde"}\n'
OLD_SHARD = bytes.fromhex(
    "53544f4b53485244010000000000000002000000000000000700000000000000020000000000000001000000000000000100000000000000"
    "0000000000000000393837636337356566366133333039663036393164653935326138393230336333643363316137633335303635656431"
    "3739356637356564653639393432366161006200000163006400650000010000030000000000000007000000000000000200000000000000"
    "0100000000000000000000000000000002000000000000000400000000000000"
)
PAIRS = [
    {"prompt": 'Say "hi", twice;\tnow', "completion": "hi\n\nhi é 猫"},
    {"prompt": "007", "completion": "null"},
    {"prompt": " 2024-01-02 ", "completion": "1e5"},
    {"prompt": "a]b}c\\", "completion": "[NA]"},
]
LINES = "".join(json.dumps(pair) + "\n" for pair in PAIRS)


def table(delimiter=",", header=("prompt", "completion"), rows=PAIRS, **options):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **options)
    writer.writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def parquet(records, schema=None, **options):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records, schema), sink, **options)
    return sink.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def in_members(pack, text):
    data = text.encode()
    return b"".join(pack(data[at : at + 37]) for at in range(0, len(data), 37))


WIDE_TYPES = pa.schema([("prompt", pa.large_string()), ("completion", pa.dictionary(pa.int32(), pa.string()))])
SAVED = {
    "array.json": json.dumps(PAIRS),
    "indented.json": "\ufeff" + json.dumps(PAIRS, indent=2).replace("\n", "\r\n"),
    "array-under-another-name.txt": json.dumps(PAIRS, ensure_ascii=False).encode("utf-16"),
    "spread.jsonl": "\n".join(json.dumps(pair, indent=1) for pair in PAIRS),
    "capitals.jsonl": LINES.replace('"prompt"', '"Prompt"'),
    "plain.csv": table(),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL).rstrip("\n"),
    "windows.csv": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons.csv": table(";"),
    "sep.csv": "sep=;\r\n" + table(";"),
    "title.csv": "Prompt,\nExported today,\n,\n\n" + table() + ",\n\n",
    "headers.csv": table(header=(" Prompt", "COMPLETION ")),
    "joined.csv": table(rows=PAIRS[:2]) + "\ufeff" + table(rows=PAIRS[2:]),
    "spaced.csv": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "more-columns.csv": table(header=("", "prompt", "completion"), rows=[{"": 1} | pair for pair in PAIRS]),
    "tabs.tsv": table("\t"),
    "excel-unicode.txt": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "no-extension": table(),
    "members.jsonl.gz": in_members(gzip.compress, LINES),
    "frames.csv.zst": in_members(zstd, table()),
    "packed-under-a-plain-name.json": gzip.compress(json.dumps(PAIRS).encode("utf-16")),
    "snappy.parquet": parquet(PAIRS, compression="snappy", row_group_size=1),
    "zstd.data": parquet(PAIRS, WIDE_TYPES, compression="zstd", row_group_size=3),
}


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name", SAVED)
def test_however_it_is_saved(stoker, tmp_path, name):
    shown = show(stoker, write(tmp_path / name, SAVED[name]))
    assert [example["ids"] for example in shown] == [[*"".join(pair.values()).encode(), 256] for pair in PAIRS]
    assert stoker.warnings == []


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.jsonl.gz", "a.parquet"])
def test_records_run_across_reads_and_chunks(stoker, tmp_path, name):
    rows = [{"text": f'{i} "é",\n]}}' * (9000 if i % 1000 == 7 else i % 9)} for i in range(1, 1500)]
    rows = [row for row in rows if row["text"]]
    clean = write_records(tmp_path / "clean.jsonl", rows)
    content = {
        "a.json": lambda: json.dumps(rows, indent=1),
        "a.csv": lambda: table(header=["text"], rows=rows).replace("\n", "\r\n"),
        "a.jsonl.gz": lambda: gzip.compress(clean.read_bytes(), 1),
        "a.parquet": lambda: parquet(rows, row_group_size=100),
    }[name]()
    assert show(stoker, write(tmp_path / name, content)) == show(stoker, clean)


def test_compressed_text_is_one_document(stoker, tmp_path):
    [shown] = show(stoker, write(tmp_path / "a.txt.gz", in_members(gzip.compress, "text, and more\r\n" * 9)))
    assert shown["ids"] == [*b"text, and more\n" * 9, 256]


def test_nested_values_in_parquet_and_in_cells(stoker, tmp_path):
    call = {"type": "function", "function": {"name": "f", "arguments": {"x": 1.0, "on": True, "n": 3}}}
    records = [
        {"messages": [*messages("a"), {"role": "assistant", "content": "", "tool_calls": [call]}]},
        {"messages": messages("b", "c")},
    ]
    template = write_template(tmp_path)
    clean = show(stoker, write_records(tmp_path / "a.jsonl", records), chat_template=template)
    cells = table(header=["messages"], rows=[{"": json.dumps(record["messages"])} for record in records])
    for path in [write(tmp_path / "a.parquet", parquet(records)), write(tmp_path / "a.csv", cells)]:
        assert show(stoker, path, chat_template=template) == clean


def test_a_table_without_quoting_keeps_its_quotes_and_commas(stoker, tmp_path):
    for name, content in [
        ("a.tsv", 'text\tid\n"Hi" she said\t1\nyes, no\t2\n'),
        ("b.tsv", 'text\n"Hi" she said\nyes, no'),
    ]:
        texts = [bytes(example["ids"][:-1]) for example in show(stoker, write(tmp_path / name, content))]
        assert texts == [b'"Hi" she said', b"yes, no"]


def test_a_row_is_not_taken_for_the_header_of_a_table_with_an_unnamed_index(stoker, tmp_path):
    shown = show(stoker, write(tmp_path / "a.csv", ",text,kind\n0,a,image\n1,b,text\n2,c,sound\n"))
    assert [bytes(example["ids"][:-1]) for example in shown] == [b"a", b"b", b"c"]


def test_the_same_bytes_under_another_separator_have_a_shard_of_their_own(stoker, tmp_path):
    content = "text\n" + "a\n" * 10 + '"b" c\n'
    for name, documents in [("a.csv", 10), ("a.tsv", 11)]:
        assert stoker.json("prepare", data=write(tmp_path / name, content), tokenizer="bytes")["documents"] == documents


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.csv", 'text,id\n"a\nb",1\nc,d,2\ne,3\n', "a.csv line 4: skipped a record, since it has 3 cells, and the"),
        ("a.csv", 'text,id\na,1\n"say \\"b\\"",2\ne,3\n', "line 3: skipped a record, since a quote inside a quoted"),
        ("a.csv", b"text,id\na,1\ncaf\xe9,2\ne,3\n", "line 3: skipped a record, since it holds invalid UTF-8"),
        (
            "a.json",
            '[{"text": "a"},\n{"text": x}, {"text": "c"}]',
            "line 2, record 2: skipped a record, since it is not",
        ),
        ("a.parquet", parquet([{"text": "a"}, {"text": None}, {"text": "c"}]), "a.parquet row 2: skipped a record"),
    ],
    ids=["cells", "quote", "latin-1", "array", "parquet"],
)
def test_an_odd_record_is_reported_and_counted(stoker, tmp_path, name, content, warning):
    path = write(tmp_path / name, content)
    for cached in [False, True]:
        report = stoker.json("prepare", data=path, tokenizer="bytes")
        assert [report[key] for key in ["records", "documents", "skipped", "cached"]] == [3, 2, 1, cached]
        assert warning in stoker.warnings.pop()


BAD = {
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-9], "is cut short inside its compressed data"),
    "cut.jsonl.zst": (zstd(LINES.encode())[:-3], "is cut short inside its compressed data"),
    "trailing.gz": (gzip.compress(b"text") + b"junk", "is damaged"),
    "ids.bin.gz": (gzip.compress(bytes(range(200))), "Unpack it first"),
    "cut.parquet": (parquet(PAIRS)[:-20], "cannot be read as Parquet"),
    "cut.json": (json.dumps(PAIRS)[:-1], "line 1: the file ends inside its JSON array"),
    "inside.json": (json.dumps(PAIRS, indent=1)[:-9], "line 14, record 4: the file ends inside this record"),
    "string.json": ('[\n{"text": "a},\n{"text": "b"}]', "line 2: a JSON string is not closed"),
    "open.csv": ('text,id\na,1\n"b,2\nc,3\n', "line 3: a quote in this row is never closed"),
    "twice.csv": ("text,text\na,b\n", 'line 1: two columns are named "text"'),
    "unknown.csv": ("body;label\na;1\n", 'Its fields are "body" and "label"; name the one with the text with --text-c'),
    "unknown.parquet": (parquet([{"body": "a"}]), 'Its fields are "body"'),
    "header-only.csv": ("text,id\n", "is empty of text"),
    "deep.json": ("[" * 10**6, "line 1, record 1: the record is nested deeper than the limit of 1000 levels"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause(stoker, tmp_path, name):
    content, cause = BAD[name]
    message = stoker.refusal("prepare", data=write(tmp_path / name, content), tokenizer="bytes")
    assert name in message
    assert cause in message
    assert list(stoker.cache.iterdir()) == []


@pytest.mark.parametrize(("name", "start"), [("a.json", b'[{"text": "'), ("a.csv", b'text,id\n"')])
def test_an_endless_record_is_refused_quickly(stoker, tmp_path, name, start):
    # Unpacked, it would take 64 GiB.
    path = write(tmp_path / f"{name}.zst", zstd(start) + zstd(b"a" * 2**23) * 2**13)
    began = time.monotonic()
    assert "larger than the limit of 64" in stoker.refusal("prepare", data=path, tokenizer="bytes")
    assert time.monotonic() - began < 30


def test_parquet_without_its_module_says_so(stoker, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = Stoker(shutil.copy(stoker.program, tmp_path / "bin"), stoker.cache)
    message = alone.refusal("prepare", data=write(tmp_path / "a.parquet", parquet(PAIRS)), tokenizer="bytes")
    assert "a.parquet is a Parquet file, and the module that reads those does not load" in message
    assert len(show(alone, write(tmp_path / "a.csv", table()))) == len(PAIRS)


def test_a_shard_of_version_1_opens_whole_and_still_serves_the_cache(stoker, tmp_path):
    shown = show(stoker, write(tmp_path / "old.shard", OLD_SHARD))
    assert [example["ids"] for example in shown] == [[*b"ab", 256], [*b"cde", 256]]
    assert [example["scored"] for example in shown] == [[False, True, True], [False, True, True, True]]

    (stoker.cache / "shards").mkdir()
    write(stoker.cache / "shards" / f"{OLD_SHARD[64:96].decode()}.shard", OLD_SHARD)
    report = stoker.json("prepare", data=write(tmp_path / "a.jsonl", OLD_RECORDS), tokenizer="bytes")
    assert [report[key] for key in ["cached", "tokens", "documents", "skipped"]] == [True, 7, 2, 1]
    assert 'line 2: skipped a record, since it has no field "text"' in stoker.warnings[-1]


def test_a_table_is_read_anew_and_keeps_the_checksum_by_which_older_runs_know_it(stoker, tmp_path):
    key, checksum = "8433ee4128608b02f39b17c2a03dc585", "2d58a0822d29223e13c8c9adf5791e21"
    data = write(tmp_path / "a.csv", "text,id\nab,1\ncde,2\n")
    stoker.json("prepare", data=data, tokenizer="bytes")
    [shard] = (stoker.cache / "shards").glob("*.shard")
    assert shard.read_bytes()[64:128].decode() == key + checksum

    # A shard under the bare key may have been read with another separator.
    shard.rename(shard.with_stem(key))
    assert not stoker.json("prepare", data=data, tokenizer="bytes")["cached"]
