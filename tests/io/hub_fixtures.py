"""A mock hub with one model, and a client of it."""

import subprocess
from pathlib import Path

import pytest
from mock_hub import ETAG, FILES, REPOSITORY, TOKEN, MockHub


class Client:
    """Runs fetch_from_hub with an environment that holds nothing of this machine's."""

    def __init__(self, probe, home, hub):
        self.probe = probe
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--model"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.site.url}

    def start(self, name=REPOSITORY, parts="weights", **env):
        command = [self.probe, "fetch", name, parts]
        return subprocess.Popen(command, env=self.env | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def run(self, status, *words, **env):
        process = self.start(*words, **env)
        output, self.messages = process.communicate(timeout=120)
        assert process.returncode == status, self.messages
        assert TOKEN not in output + self.messages
        return output.strip()

    def fetch(self, *words, **env):
        return Path(self.run(0, *words, **env))

    def refusal(self, *words, status=2, **env):
        before = sorted(self.home.rglob("*"))
        self.run(status, *words, **env)
        assert sorted(self.home.rglob("*")) == before
        return self.messages

    def leave_partial(self, content, infix=""):
        (self.folder / "blobs").mkdir(parents=True)
        path = self.folder / "blobs" / f"{ETAG}{infix}.incomplete"
        path.write_bytes(content)
        return path


@pytest.fixture
def hub():
    hub = MockHub()
    hub.push(FILES)
    yield hub
    hub.stop()


@pytest.fixture
def client(program, tmp_path, hub):
    (tmp_path / "home").mkdir()
    return Client(program.with_name("io_probe"), tmp_path / "home", hub)
