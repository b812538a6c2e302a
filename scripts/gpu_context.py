"""How a step of scripts/gpu-check runs programs: with a log and a deadline."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
VOCABULARY = 259
SIZES = {"vocab_size": VOCABULARY, "bos_token_id": 256, "eos_token_id": 256, "num_hidden_layers": 2}
# Between them they use every op of a training step, at sizes that cuBLASLt and cuDNN accept.
SMALL_MODELS: dict[str, dict[str, object]] = {
    "gpt2": {**SIZES, "model_type": "gpt2", "n_embd": 64, "n_head": 1},
    "qwen3": {
        **SIZES,
        "model_type": "qwen3",
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
    },
}
# Stoker says this when it does without a vendor's library. The numbers are then right, but far too slow.
FALLBACK = "is not used for"
# Tells the running steps to end their processes.
STOPPING = threading.Event()


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


@dataclass
class Context:
    """What one step runs in."""

    stoker: Path
    device: str
    small: bool
    jobs: int
    out: Path
    scratch: Path
    log: Path
    deadline: float
    fallbacks: list[str] = field(default_factory=list)

    @property
    def full_size(self) -> bool:
        return self.device == "cuda" and not self.small

    def run(self, command: list[str], allowed: tuple[int, ...] = (0,), **variables: str) -> str:
        """Returns the standard output. The log gets that, the command and its standard error."""
        environment = os.environ | variables
        # Stoker looks for NVIDIA's libraries among the packages of the first python3 on PATH.
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        environment |= {"HF_HUB_OFFLINE": "1", "STOKER_CACHE": str(self.scratch / "cache"), "PYTHONUNBUFFERED": "1"}
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        output, errors = folder / "stdout", folder / "stderr"
        with output.open("w") as stdout, errors.open("w") as stderr:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
            )
        status = wait_or_kill(process, self.deadline)
        printed, complaints = output.read_text(errors="replace"), errors.read_text(errors="replace")
        with self.log.open("a") as log:
            log.write(f"$ {shlex.join(command)}\n{complaints}{printed}\n")
        self.fallbacks += [line for line in complaints.splitlines() if FALLBACK in line]

        if status not in allowed:
            ending = "ran out of time" if status is None else f"exited {status}"
            raise Failed(f"{Path(command[0]).name} {ending}\n{last_lines(complaints, 6)}\n{last_lines(printed, 30)}")
        return printed

    def python(self, script: str, *flags: str, **variables: str) -> str:
        size = ["--small"] if self.small else []
        target = ["--stoker", str(self.stoker), "--device", self.device]
        return self.run([sys.executable, str(ROOT / script), *target, *size, *flags], (0,), **variables)

    def check(self, name: str, *flags: str, **variables: str) -> Any:
        """The report of `stoker check`, which is also saved as NAME.json."""
        printed = self.run([str(self.stoker), "check", "--device", self.device, "--json", *flags], (0, 1), **variables)
        if not printed:
            raise Failed("stoker check printed no report")
        (self.out / f"{name}.json").write_text(printed)
        return json.loads(printed)

    def training(
        self, model: str, out: Path, *flags: str, length: int = 128, steps: int = 6, precision: str = "bf16"
    ) -> list[str]:
        """A command for steps of two micro-batches, whose rate, data and dropout differ from step to step."""
        tokens = self.scratch / "tokens.bin"
        if not tokens.exists():
            tokens.write_bytes(array("H", random.Random(0).choices(range(VOCABULARY), k=1 << 17)).tobytes())
        if model in SMALL_MODELS:
            config = self.scratch / model / "config.json"
            config.parent.mkdir(exist_ok=True)
            config.write_text(json.dumps(SMALL_MODELS[model]))
            model = str(config)
            flags = ("--batch-size", "4", "--micro-batch", "2", "--dropout", "0.1", *flags)
        files = ["--model", model, "--data", str(tokens), "--out", str(out)]
        settings = f"--seq-len {16 if self.small else length} --steps {steps} --precision {precision} --val-fraction 0"
        return [str(self.stoker), "train", "--device", self.device, *files, *settings.split(), *flags]

    def tool(self, name: str) -> str:
        if self.device != "cuda":
            raise Skipped(f"{name} needs a GPU")
        folders = [os.environ.get("PATH", os.defpath), os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]
        path = shutil.which(name, path=os.pathsep.join(folders))
        if path is None:
            raise Skipped(f"{name} is not installed")
        return path


def wait_or_kill(process: "subprocess.Popen[bytes]", deadline: float) -> int | None:
    """The exit status, or None if the process and its children had to be killed."""
    while process.poll() is None:
        if time.monotonic() > deadline or STOPPING.wait(0.02):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return None
    return process.returncode


def last_lines(text: str, count: int) -> str:
    return "\n".join(line[:300] for line in text.splitlines()[-count:])
