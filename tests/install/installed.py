"""What an installed Stoker must do, wherever it came from."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parity.stoker_program import Stoker

ROOT = Path(__file__).resolve().parents[2]
TEXT = "The fire turns the wheel. " * 8
RUN = {"model": "gpt2-tiny", "tokenizer": "chars", "seq_len": 16, "batch_size": 2, "steps": 8, "threads": 1}
COMPLETIONS = {
    "bash": "share/bash-completion/completions/stoker",
    "zsh": "share/zsh/site-functions/_stoker",
    "fish": "share/fish/vendor_completions.d/stoker.fish",
}
RUN_TIME = re.compile(r"/(ld-linux[^/]*|lib(c|m|dl|pthread|resolv|rt|util|stdc\+\+|gcc_s))\.so")


def run(*words, env=None, **options):
    """The output of a command, which must succeed. `env` adds to the environment."""
    env = os.environ | {name: str(value) for name, value in (env or {}).items()}
    done = subprocess.run(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def need_namespaces():
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("namespaces cannot be made here")


def make_venv(folder):
    """A command that is pip for a new environment. The environment gets no pip of its own, which would take seconds."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return [sys.executable, "-m", "pip", "--python", folder / "bin/python"]


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def modules_in(prefix):
    return {path.stem.removeprefix("libstoker_") for path in (prefix / "lib/stoker").glob("libstoker_*.so")}


def usable_back_ends(program):
    return [line.split()[0] for line in run(program, "--version").splitlines() if "not available" not in line]


def write_data(folder):
    folder.mkdir()
    (folder / "text.txt").write_text(TEXT)
    pq.write_table(pa.table({"text": [TEXT]}), folder / "text.parquet")
    return folder


def check_trains(stoker, work, data="text.txt", **settings):
    out = f"run-{len(list(work.iterdir()))}"
    stoker("train", **RUN, data=data, device="cpu", out=out, cwd=work, **settings)
    losses = [line["loss"] for line in stoker.metrics(work / out)]
    assert losses[-1] < losses[0]
    assert json.loads((work / out / "model/config.json").read_text())["model_type"] == "gpt2"


def check_on_this_machine(prefix, built, scratch):
    """It has all that the build in `built` has, but the stand-in, and takes nothing from there or from the cache."""
    stoker = Stoker(prefix / "bin/stoker", scratch / "cache")
    work = write_data(scratch / "work")
    modules = modules_in(prefix)
    assert modules == modules_in(built) - {"cuda_host"}
    assert usable_back_ends(stoker.program) == usable_back_ends(built / "bin/stoker")
    for shell, path in COMPLETIONS.items():
        assert (prefix / path).read_text() == stoker("--completion", shell).stdout
    check_trains(stoker, work)
    if "mpi" in modules:
        check_trains(stoker, work, ranks=2)
    if "parquet" in modules:
        assert "/stoker/arrow/" not in run("ldd", prefix / "lib/stoker/libstoker_parquet.so")
        check_trains(stoker, work, data="text.parquet")


class Confined(Stoker):
    """The program on a machine whose whole file system is `root`."""

    def __init__(self, root, program):
        super().__init__(Path("/") / program.relative_to(root), "/cache")
        self.env = {"PATH": os.defpath, "STOKER_CACHE": "/cache"}
        script = 'mount --rbind /proc "$0/proc" && exec unshare --root "$0" --wd /work "$@"'
        self.enter = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(root)]
        (root / "proc").mkdir()

    def command(self, *words, **settings):
        return self.enter + super().command(*words, **settings)


def check_on_a_bare_machine(prefix, root, libraries=RUN_TIME):
    """The machine has those of the program's libraries that match, and no CUDA, MPI, Python or shell."""
    need_namespaces()
    copy = Path(shutil.copytree(prefix, root / "opt/a b", symlinks=True, copy_function=os.link))
    loaded = run("ldd", prefix / "bin/stoker", *prefix.glob("lib/stoker/libstoker_parquet.so"))
    for library in set(re.findall(r"(/\S+) \(0x", loaded)):
        if libraries.search(library) and not Path(library).is_relative_to(prefix):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    stoker = Confined(root, copy / "bin/stoker")
    work = write_data(root / "work")
    check_trains(stoker, work)
    if "parquet" in modules_in(prefix):
        check_trains(stoker, work, data="text.parquet")
    for library in copy.glob("lib/stoker/libarrow.so*"):
        library.unlink()

    def refusal(**settings):
        return stoker.refusal("train", **RUN | {"data": "text.txt", "device": "cpu", "out": "refused"} | settings)

    assert re.search("more than one rank needs MPI.*apt-get install", refusal(ranks=2))
    assert re.search("cannot use the device cuda.*Install CUDA.*--device cpu", refusal(device="cuda"))
    assert re.search("text.parquet is a Parquet file.*convert the file", refusal(data="text.parquet"))
    assert not (work / "refused").exists()
    assert stoker("--version").stdout.count("not available: ") == 5


def check_installed_by_pip(prefix, built, scratch):
    check_on_this_machine(prefix, built, scratch)
    # It was built for this machine, whose packages give it its libraries.
    check_on_a_bare_machine(prefix, scratch / "bare", libraries=re.compile(""))


def check_archive(archive, built, scratch):
    assert archive.stat().st_size < 48 << 20
    run("tar", "-xf", archive, "-C", scratch)
    prefix = scratch / archive.name.removesuffix(".tar.gz")
    check_on_this_machine(prefix, built, scratch)
    check_on_a_bare_machine(prefix, scratch / "bare")
    assert {path.name for path in prefix.glob("licenses/*")} >= {"libgomp1.txt", "zlib1g.txt"}
    assert "--only" in run(sys.executable, "-B", prefix / "scripts/gpu-check", "--help")
