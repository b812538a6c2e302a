"""Runs every `stoker` command that the README, the manual and the examples show, a page at a time and in its order.

A command keeps its flags. Tiny stand-ins take the place of its models and data, and it is cut to a few short steps.
"""

import math
import re
import shlex
import shutil
import tomllib

import pytest
from shown_commands import ROOT, Shown, commands_of, pages
from stand_ins import Models, make_data

# These are parsed, and planned for this machine, which refuses what training would; but they are not run.
NOT_RUN = {
    "stoker train run.toml --tp 8 --pp 2": "16 ranks take seconds to start",
    "stoker train examples/qwen3-30b-a3b.toml --data 'corpus/*.jsonl'": "so do the 16 or 32 of this layout",
}


@pytest.fixture(scope="module")
def models(shared_stoker, tmp_path_factory):
    return Models(shared_stoker, tmp_path_factory.mktemp("models"))


def ranks_of(shown, given):
    """In place of a launcher's, the fewest that make a job of that layout."""
    if not shown.launcher:
        return given.get("ranks", 1)
    return max(2, math.prod(given.get(axis, 1) for axis in ("tp", "pp", "cp", "ep")))


def localized(word):
    """A path of a cluster or an image, as one in the test's folder."""
    return re.sub("^/(opt/stoker/)?", "", word)


class Reader:
    """Follows one page, in a folder of its own."""

    def __init__(self, stoker, models, folder):
        self.stoker = stoker
        self.models = models
        self.folder = folder
        self.where = {"cwd": folder, "env": models.env}
        shutil.copytree(ROOT / "examples", folder / "examples")
        (folder / "run.toml").write_text('model = "llama3.1-8b"\ndata = "corpus/"\nout = "runs/a"\n')
        self.steps = 0

    def follow(self, shown):
        words = [localized(word) for word in shown.words]
        if words[0].startswith("-") or "--help" in words:
            assert self.stoker(*words, **self.where).stdout
            return
        given = tomllib.loads(self.stoker("--parse", *words, **self.where).stdout)
        self.provide(words, given)
        if shown.error:
            assert self.stoker.refusal(*words, tokenizer="bytes", **self.where).splitlines()[-1] == shown.error
        elif words[0] == "train":
            changes = self.changes_for_training(words, given, ranks_of(shown, given))
            self.stoker("plan" if str(shown) in NOT_RUN else "train", *words[1:], **changes, **self.where)
        else:
            self.stoker(*words, **self.changes_for(words[0], given), **self.where)

    def provide(self, words, given):
        """What the command reads, unless the page has made it."""
        for entry in given.get("data", []) + given.get("val-data", []):
            make_data(self.folder, entry)
        names = [given.get("model", ""), given.get("tokenizer", "")]
        if words[0] in ("export", "report"):
            names += [word for word in words[1 : (words + ["--out"]).index("--out")] if not word.startswith("-")]
        for name in names:
            if (self.folder / name).exists() or "/" not in name:
                continue
            if name.startswith("runs/"):
                self.models.train("gpt2", self.folder / name.removesuffix("/model"))
            else:
                self.models.publish(name)

    def is_preset(self, name):
        return "/" not in name and not (self.folder / name).exists()

    def changes_for(self, command, given):
        changes = {}
        if command in ("plan", "prepare") and "data" in given and self.is_preset(given.get("model", "")):
            changes["tokenizer"] = given.get("tokenizer", self.models.fresh(given["model"])["tokenizer"])
        if command == "check":
            changes["op"] = "rope"
        if command in ("check", "eval", "generate"):
            has_stand_in = (self.stoker.program.parents[1] / "lib/stoker/libstoker_cuda_host.so").exists()
            changes["device"] = "cuda-host" if has_stand_in and "cuda" in given.get("device", "") else "cpu"
        return changes

    def changes_for_training(self, words, given, ranks):
        changes = {"seq_len": 128, "batch_size": 8, "device": "cpu", "threads": 1, "ranks": ranks}
        if "micro-batch" in given:
            changes["micro_batch"] = 1
        if "warmup-steps" in given:
            changes["warmup_steps"] = 0
        # Each goes further than the last, so that a run which is resumed has a step to take.
        self.steps += 1
        if "--tokens" in words:
            changes["tokens"] = self.steps * changes["seq_len"] * changes["batch_size"]
        elif "--epochs" not in words:
            changes["steps"] = min(given["steps"], 10) if "--steps" in words else self.steps
        if self.is_preset(given["model"]):
            changes |= self.models.fresh(given["model"])
            # Only to have the preset's name checked.
            self.stoker("prepare", model=given["model"], tokenizer=changes["tokenizer"], data=ROOT / "LICENSE", show=1)
            changes["tokenizer"] = given.get("tokenizer", changes["tokenizer"])
            changes["out"] = given.get("out", f"runs/{given['model']}")
        return changes


@pytest.mark.parametrize("page", pages(), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_of_a_page_run(stoker, models, tmp_path, page):
    reader = Reader(stoker, models, tmp_path)
    for shown in commands_of(page):
        reader.follow(shown)


def test_the_plan_in_the_readme_is_what_the_program_prints(stoker):
    block = re.search(r"^\$ stoker (plan .*?)\n\n", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    command, *lines = block[1].splitlines()
    shown = [line for line in lines if line != "..."]
    assert len(shown) > 3
    assert [line for line in stoker(*command.split()).stdout.splitlines() if line in shown] == shown


def test_no_command_is_overlooked():
    """Against a plainer search, which needs no understanding of blocks or shells."""
    shown = {page: [str(command) for command in commands_of(page)] for page in pages()}
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*")]:
        starts = re.findall(r"^(?:\$ |#   )?stoker (?:--)?[a-z]+\b", page.read_text(), re.MULTILINE)
        assert len(shown.get(page, [])) >= len(starts), page
    assert NOT_RUN.keys() <= {command for commands in shown.values() for command in commands}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --model gpt2-124m --data a.txt --sequence-length 8", "there is no setting"),
        ("train --model gpt2-123m --data a.txt", "gpt2-123m"),
        ("train --model gpt2-124m --data a.txt --ranks 2 --ep 2", "--ep"),
        ("train run.toml --tp 8 --pp 2 --ep 2", "--ep"),
    ],
)
def test_a_wrong_command_would_be_noticed(stoker, models, tmp_path, monkeypatch, line, message):
    shown = Shown(line.split(), ["srun"] if "run.toml" in line else [])
    if shown.launcher:
        monkeypatch.setitem(NOT_RUN, str(shown), "so that it is only planned")
    with pytest.raises(AssertionError, match=f"error: .*{message}"):
        Reader(stoker, models, tmp_path).follow(shown)


def test_the_examples_of_help_run(stoker, models, tmp_path):
    reader = Reader(stoker, models, tmp_path)
    # The run file that `plan` emits is for many GPUs, so it comes last.
    for command in ["train", "prepare", "eval", "generate", "export", "check", "report", "plan"]:
        for line in stoker(command, "--help").stdout.split("\nExamples:\n")[1].splitlines():
            reader.follow(Shown(shlex.split(line)[1:], []))
