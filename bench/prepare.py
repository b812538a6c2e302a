#!/usr/bin/env python3
"""Times `stoker prepare` on conversations at two sizes, and takes its peak resident memory.

The conversations are cut from the given texts at random places, so the tokenizer's cache of words is warm, but no
record repeats. Each run has an empty cache of shards, and also packs the examples into sequences.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FORMATS = ["jsonl", "json", "parquet"]
Record = dict[str, list[dict[str, str]]]


def conversations(text: str, size: int) -> Iterator[Record]:
    """Of about `size` bytes as JSON."""
    dice = random.Random(0)
    while size > 0:
        messages = []
        for turn in range(dice.choice([2, 2, 4])):
            start = dice.randrange(len(text))
            content = text[start : start + dice.randint(20, 800)]
            messages.append({"role": ["user", "assistant"][turn % 2], "content": content})
            size -= len(content.encode()) + 50
        yield {"messages": messages}


def write_parquet(path: Path, records: Iterator[Record]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = pa.Table.from_pylist([next(records)])
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        while rows := [record for _, record in zip(range(20_000), records, strict=False)]:
            writer.write_table(pa.Table.from_pylist(rows, first.schema))


def write_data(path: Path, texts: list[Path], size: int) -> None:
    records = conversations("".join(file.read_text(encoding="utf-8-sig") for file in texts), size)
    if path.suffix == ".parquet":
        write_parquet(path, records)
        return
    start, between, end = ("[", ",", "]") if path.suffix == ".json" else ("", "\n", "\n")
    with path.open("w", encoding="utf-8") as file:
        for index, record in enumerate(records):
            file.write((between if index else start) + json.dumps(record, ensure_ascii=False))
        file.write(end)


def measure(command: list[str], cache: Path) -> str:
    """The cells of one row."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | {"STOKER_CACHE": str(cache)}, stdout=subprocess.PIPE) as process:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0 or process.stdout is None:
            raise SystemExit(f"{' '.join(command)} failed")
        report = json.load(process.stdout)
    return (
        f"{report['examples']:,} | {report['tokens']:,} | {seconds:.1f} s | {usage.ru_utime + usage.ru_stime:.1f} s | "
        f"{usage.ru_maxrss / 1024:.0f} MiB | {report['fill']:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("texts", nargs="+", type=Path, help="plain text files")
    parser.add_argument("--tokenizer", required=True, help="a folder with a chat template")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS[:1])
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/stoker")
    arguments = parser.parse_args()

    print("| Format | Size as JSON | Conversations | Tokens | Time | CPU time | Peak memory | Sequences filled |")
    print("|---|---|---|---|---|---|---|---|")
    for suffix in arguments.formats:
        for megabytes in arguments.megabytes:
            with tempfile.TemporaryDirectory() as folder:
                data = Path(folder) / f"data.{suffix}"
                # A process starts with the peak of its parent, so the data is made in another.
                if (child := os.fork()) == 0:
                    write_data(data, arguments.texts, megabytes * 10**6)
                    os._exit(0)
                if os.waitpid(child, 0)[1] != 0:
                    sys.exit(1)
                flags = [f"--data={data}", f"--tokenizer={arguments.tokenizer}", f"--threads={arguments.threads}"]
                cells = measure([str(arguments.program), "prepare", "--json", "--seq-len=2048", *flags], Path(folder))
                print(f"| {suffix} | {megabytes} MB | {cells} |", flush=True)
    print(f"\nThe load average of the last five minutes was {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
