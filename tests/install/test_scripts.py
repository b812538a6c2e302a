"""The decisions of the scripts that a passing build never shows."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def run(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("capability", "driver", "advice"), [("7.0", "580.65.06", "needs 7.5"), ("8.0", "470.82", "Update the driver")]
)
def test_a_gpu_that_cannot_be_served_stops_the_build(tmp_path, capability, driver, advice):
    write(tmp_path / "nvidia-smi", f"#!/bin/sh\ncase $1 in *compute_cap) echo {capability};; *) echo {driver};; esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "STOKER_BUILD": str(tmp_path / "build")}
    done = run(ROOT / "scripts/build", env=env)
    assert done.returncode == 1
    assert advice in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["nvidia-smi"]


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("train/a.cpp", "base/error.h", True),
        ("backends/open.cpp", "backends/cpu/b.h", True),
        ("base/a.h", "io/files.h", False),
        ("models/a.cpp", "compile/b.h", False),
        ("backends/cuda/a.cu", "backends/cpu/b.h", False),
        ("backends/cpu/a.cpp", "backends/open.h", False),
        ("base/a.cpp", "../io/files.h", False),
        ("new/a.cpp", "base/error.h", False),
    ],
)
def test_layers(tmp_path, file, header, allowed):
    write(tmp_path / file, f'#include "{header}"\n')
    done = run(sys.executable, ROOT / "scripts/layers.py", tmp_path)
    assert (done.returncode == 0) == allowed
    assert (file in done.stdout) != allowed


@pytest.mark.skipif(not shutil.which("clang-tidy-19"), reason="scripts/setup lint installs clang-tidy-19")
def test_lint_results_are_shared_by_clones_until_an_input_changes(tmp_path):
    def tidy(clone, header="int good();", flags="", checks=""):
        root = tmp_path / clone
        source = root / "src/a.cpp"
        write(source, '#include "a.h"\n#ifdef MORE\nint BadName();\n#endif\n')
        write(root / "src/a.h", header)
        write(root / ".clang-tidy", checks or (ROOT / ".clang-tidy").read_text())
        for name in ("scripts/tidy.py", "scripts/joining.py"):
            write(root / name, (ROOT / name).read_text())
        command = f"c++ -I{root}/src {flags} -o a.o -c {source}"
        entry = {"directory": str(root / "build"), "command": command, "file": str(source)}
        write(root / "build/compile_commands.json", json.dumps([entry]))
        folders = ["--build", root / "build", "--cache", tmp_path / "cache"]
        done = run(sys.executable, root / "scripts/tidy.py", *folders, source)
        assert (done.returncode == 0) == ("0 failed" in done.stdout)
        return done.stdout

    assert "1 passed" in tidy("first")
    assert "1 cached" in tidy("second")
    for _ in range(2):
        assert "1 failed" in tidy("second", header="int BadName();")
    assert "1 failed" in tidy("second", flags="-DMORE")
    assert "1 failed" in tidy("second", checks="{Checks: modernize-*, HeaderFilterRegex: src}")


@pytest.mark.skipif(not shutil.which("clang-tidy-19"), reason="scripts/setup lint installs clang-tidy-19")
def test_sources_that_are_linted_together_fail_only_for_their_own_faults(tmp_path):
    texts = {"a": "int shared = 1;", "b": "int BadName();", "c": "int shared = 2;", "d": "int good();"}
    sources = [tmp_path / "src" / f"{name}.cpp" for name in texts]
    for source, text in zip(sources, texts.values(), strict=True):
        write(source, text + "\n")
    for name in (".clang-tidy", "scripts/tidy.py", "scripts/joining.py"):
        write(tmp_path / name, (ROOT / name).read_text())
    entries = [{"directory": str(tmp_path), "command": f"c++ -o a.o -c {each}", "file": str(each)} for each in sources]
    write(tmp_path / "compile_commands.json", json.dumps(entries))
    command = [sys.executable, tmp_path / "scripts/tidy.py", "--build", tmp_path, "--cache", tmp_path / "cache"]
    output = run(*command, *sources).stdout
    assert "0 cached, 3 passed, 1 failed" in output and "BadName" in output and "redefinition" not in output
    assert "0 cached, 0 passed, 1 failed" in run(*command, sources[1]).stdout


def test_sources_are_joined_unless_a_private_name_of_one_is_known_to_the_other(tmp_path):
    def within(namespace, text):
        return f"namespace {namespace}{{\n{text}\n}}  // namespace\n"

    write(tmp_path / "scripts/joining.py", (ROOT / "scripts/joining.py").read_text())
    write(tmp_path / "src/inner.h", within("stoker ", "struct Piece {};"))
    write(tmp_path / "src/outer.h", '#include "inner.h"\n')
    texts = {
        "a": '#include "outer.h"\n' + within("stoker ", within("", "int one();")),
        "b": within("stoker ", within("", "struct Piece {};")),
        "c": within("stoker ", within("", "int one();")),
        "d": within("stoker ", within("", "int two();")),
    }
    for name, text in texts.items():
        write(tmp_path / name, text)
    assert run(sys.executable, "scripts/joining.py", *texts, cwd=tmp_path).stdout.split() == ["a|d", "b|c"]
