#!/usr/bin/env python3
"""Times `stoker prepare` beside the batch encoder of the `tokenizers` library, on the same documents and cores.

Stoker is timed as a whole process with an empty cache: it starts, loads the tokenizer, reads the documents, encodes
them and writes shards. The library is timed on `encode_batch_fast` alone, with its tokenizer freshly loaded and the
documents in memory. Both remember words that they have seen, so give text that is not repeated.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer, models
from trainers import add_program_option


def read_documents(files: list[Path], size: int) -> list[str]:
    """Whole lines, gathered into documents of at least `size` characters, which the library can share among cores."""
    documents: list[str] = []
    for file in files:
        pending = ""
        for line in file.read_bytes().decode("utf-8-sig").replace("\r\n", "\n").splitlines(keepends=True):
            pending += line
            if len(pending) >= size:
                documents.append(pending)
                pending = ""
        documents.append(pending)
    return [document for document in documents if document.strip()]


def time_stoker(program: Path, tokenizer: Path, data: Path, threads: int) -> tuple[float, int]:
    """Seconds, and the number of tokens with those that end the documents."""
    command = [str(program), "prepare", "--json", f"--tokenizer={tokenizer}", f"--data={data}", f"--threads={threads}"]
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        done = subprocess.run(command, env=os.environ | {"STOKER_CACHE": cache}, capture_output=True, check=False)
        seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise SystemExit(done.stderr.decode(errors="replace"))
    return seconds, json.loads(done.stdout)["tokens"]


def time_library(tokenizer: Path, documents: list[str]) -> tuple[float, float, int]:
    """Seconds to load, seconds to encode, and the number of tokens with those that end the documents."""
    start = time.perf_counter()
    loaded = Tokenizer.from_file(str(tokenizer))
    loaded.no_truncation()
    loaded.no_padding()
    middle = time.perf_counter()
    encodings = loaded.encode_batch_fast(documents)
    seconds = time.perf_counter() - middle
    # WordPiece's own separator ends a document.
    ends = 0 if isinstance(loaded.model, models.WordPiece) else len(documents)
    return middle - start, seconds, sum(map(len, encodings)) + ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path, nargs="+", required=True, help="folders that hold a tokenizer.json")
    parser.add_argument("--text", type=Path, nargs="+", required=True, help="UTF-8 text files")
    add_program_option(parser)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--document-size", type=int, default=4000, help="in characters; 1 makes each line a document")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    # The library reads these at its first batch.
    os.environ.update(TOKENIZERS_PARALLELISM="true", RAYON_NUM_THREADS=str(options.threads))

    documents = read_documents(options.text, options.document_size)
    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    print(
        f"{megabytes:.1f} MB in {len(documents)} documents, {len(set(documents))} distinct; {options.threads} threads"
    )
    print(f"{'tokenizer':24}{'tokens':>11}{'stoker MB/s':>13}{'library MB/s':>14}{'ratio':>7}{'with its loading':>18}")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "documents.jsonl"
        with data.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"text": document}, ensure_ascii=False) + "\n" for document in documents)
        for path in options.tokenizer:
            runs = []
            for _ in range(options.repeats):
                seconds, tokens = time_stoker(options.stoker, path, data, options.threads)
                loading, encoding, expected = time_library(path / "tokenizer.json", documents)
                if tokens != expected:
                    raise SystemExit(f"{path}: Stoker gave {tokens} tokens, not {expected}")
                runs.append((seconds, encoding, loading + encoding))
            ours, theirs, with_loading = map(statistics.median, zip(*runs, strict=True))
            rates = f"{megabytes / ours:13.1f}{megabytes / theirs:14.1f}"
            print(f"{path.name:24}{tokens:11}{rates}{theirs / ours:7.1f}{with_loading / ours:18.1f}", flush=True)


if __name__ == "__main__":
    main()
