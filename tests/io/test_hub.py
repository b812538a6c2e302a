"""Downloads from a mock hub, held against huggingface_hub's own use of the cache."""

import email.utils
import fcntl
import hashlib
import json
import os
import random
import re
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import REPOSITORY, MockHub, Reply, Server

TOKEN = "hf_madeUpForThisTest"
WEIGHTS = random.Random(0).randbytes(300_000)
ETAG = hashlib.sha256(WEIGHTS).hexdigest()
SMALL = {"config.json": b'{"model_type": "gpt2"}', "tokenizer.json": b"{ }", "tokenizer_config.json": b"{}"}
FILES = SMALL | {"model.safetensors": WEIGHTS}


def sharded(*names):
    index = {"weight_map": {f"tensor{number}": name for number, name in enumerate(names)}}
    return SMALL | {"model.safetensors.index.json": json.dumps(index).encode()}


def content_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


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


def test_huggingface_hub_reads_our_cache(hub, client):
    commit = hub.push(FILES | {"pytorch_model.bin": b"unwanted", "README.md": b"unwanted"})
    snapshot = client.fetch()
    assert content_of(snapshot) == FILES
    assert os.readlink(snapshot / "model.safetensors") == f"../../blobs/{ETAG}"

    hub.site.requests.clear()
    hub.storage.requests.clear()
    for name in FILES:
        for offline in (True, False):
            path = huggingface_hub.hf_hub_download(
                REPOSITORY, name, cache_dir=client.cache, endpoint=hub.site.url, token=False, local_files_only=offline
            )
            assert Path(path) == snapshot / name
    assert not hub.site.gets() + hub.storage.gets()
    absent = huggingface_hub.try_to_load_from_cache(REPOSITORY, "chat_template.jinja", cache_dir=client.cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert not report.warnings
    assert [repo.refs["main"].commit_hash for repo in report.repos] == [commit]


def test_later_ranks_take_the_commit_of_the_first_and_each_cache_is_filled_once(hub, client, tmp_path):
    told = {"FINDINGS": str(tmp_path / "findings")}
    first = client.fetch(**told)
    hub.push(FILES | {"model.safetensors": b"newer"})
    hub.site.requests.clear()
    assert client.fetch(**told) == first
    assert not hub.site.requests

    other_host = told | {"HF_HUB_CACHE": str(tmp_path / "other")}
    copy = client.fetch(**other_host)
    assert copy.is_relative_to(tmp_path / "other")
    assert content_of(copy) == FILES
    hub.site.requests.clear()
    assert client.fetch(**other_host) == copy
    assert not hub.site.requests


def test_we_read_the_cache_of_huggingface_hub(hub, client):
    def download(name):
        huggingface_hub.hf_hub_download(REPOSITORY, name, cache_dir=client.cache, endpoint=hub.site.url, token=False)

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        download(name)
    client.fetch(HF_HUB_OFFLINE="1")
    assert "has no tokenizer_config.json" in client.messages
    download("tokenizer_config.json")
    hub.site.requests.clear()
    assert content_of(client.fetch(HF_HUB_OFFLINE="1")) == FILES
    assert not client.messages
    assert not hub.site.requests
    assert content_of(client.fetch()) == FILES
    assert not hub.site.gets()


def test_parts_take_only_their_files_and_a_second_run_asks_once(hub, client):
    extras = {name: name.encode() for name in ("special_tokens_map.json", "generation_config.json")}
    extras["chat_template.jinja"] = b""
    hub.push(FILES | extras)
    assert list(content_of(client.fetch(REPOSITORY, "config"))) == ["config.json"]
    assert content_of(client.fetch(REPOSITORY, "tokenizer")) == SMALL | extras
    assert "model.safetensors is not in the cache" in client.refusal(HF_HUB_OFFLINE="true")
    client.fetch()
    hub.site.requests.clear()
    client.fetch()
    assert len(hub.site.requests) == 1
    assert not client.messages


def test_a_vocab_txt_is_taken_only_in_the_place_of_a_tokenizer_json(hub, client):
    older = {"vocab.txt": b"[UNK]\n", "added_tokens.json": b"{}", "tokenizer_config.json": b"{ }"}
    hub.push(SMALL | older)
    assert content_of(client.fetch(REPOSITORY, "tokenizer")).keys() == SMALL.keys()
    hub.push(older)
    assert content_of(client.fetch(REPOSITORY, "tokenizer")) == older
    assert content_of(client.fetch(REPOSITORY, "tokenizer", HF_HUB_OFFLINE="1")) == older


def test_repository_with_only_a_tokenizer_on_a_mirror_with_bare_404s(hub, client):
    hub.push({"tokenizer.json": b"{}"})
    hub.site.alter = lambda _, reply: Reply(404, {}) if reply.status == 404 else None
    assert "config.json" in client.refusal()
    assert "neither a folder nor a repository" in client.refusal(REPOSITORY + "@none")
    assert content_of(client.fetch(REPOSITORY, "tokenizer")) == {"tokenizer.json": b"{}"}
    assert not (client.folder / ".no_exist").exists()


@pytest.mark.parametrize(
    ("variable", "below"),
    [("XDG_CACHE_HOME", "huggingface/hub"), ("HF_HOME", "hub"), ("HF_HUB_CACHE", ""), ("HUGGINGFACE_HUB_CACHE", "")],
)
def test_variables_move_the_cache(client, variable, below):
    snapshot = client.fetch(**{variable: str(client.home / "other")})
    assert snapshot.parents[2] == client.home / "other" / below


@pytest.mark.parametrize("value", ["~/$PART/${PART}s", "$HOME/$UNSET/${UNSET}/${PART/$/a$PART$PART.b$", "~/$NESTED"])
def test_folders_are_expanded_as_huggingface_hub_expands_them(client, monkeypatch, value):
    env = {"HOME": str(client.home), "PART": "part", "NESTED": "$PART"}
    for name, text in env.items():
        monkeypatch.setenv(name, text)
    monkeypatch.delenv("UNSET", raising=False)
    expected = Path(os.path.expandvars(os.path.expanduser(value)))
    assert client.fetch(REPOSITORY, "config", HF_HUB_CACHE=value, **env).parents[2] == expected


def test_small_files_behind_a_redirect_to_the_hubs_own_cache(hub, client):
    def redirect(request, reply):
        if "?" in request.name:
            content = FILES[request.name.partition("?")[0]]
            return Reply(200, {"ETag": '"of-the-cache"'}, content)
        if reply.status == 200:
            commit = reply.headers["X-Repo-Commit"]
            headers = {"X-Repo-Commit": commit, "X-Linked-ETag": reply.headers["ETag"].removeprefix("W/")}
            return Reply(307, headers | {"Location": f"/{REPOSITORY}/resolve/{commit}/{request.name}?cached"}, b"Moved")

    hub.site.alter = redirect
    snapshot = client.fetch()
    assert content_of(snapshot) == FILES
    assert (snapshot / "config.json").resolve().name == hashlib.sha1(FILES["config.json"]).hexdigest()


def test_a_mirror_that_gives_no_size_and_a_storage_that_serves_only_get(hub, client):
    hub.site.alter = lambda _, reply: reply.headers.update({"X-Linked-Size": None})
    hub.storage.alter = lambda request, _: Reply(403, {}) if request.method == "HEAD" else None
    assert content_of(client.fetch()) == FILES


def test_a_cache_that_has_the_files_need_not_take_the_name_of_the_branch(hub, client):
    snapshot = client.fetch(f"{REPOSITORY}@{hub.branches['main']}")
    # Permissions would not stop root.
    (client.folder / "refs").write_text("")
    assert client.fetch() == snapshot
    assert "does not record that main is now" in client.messages


def test_shards_and_revisions(hub, client):
    files = sharded("a.safetensors", "b.safetensors", "a.safetensors") | {"a.safetensors": b"A", "b.safetensors": b"B"}
    commit = hub.push(files | {"unlisted.safetensors": b"C"}, branch="refs/pr/1")
    snapshot = client.fetch(REPOSITORY + "@refs/pr/1")
    assert content_of(snapshot) == files
    assert (client.folder / "refs/refs/pr/1").read_text() == commit
    hub.site.requests.clear()
    assert client.fetch(f"{REPOSITORY}@{commit}") == snapshot
    assert not hub.site.requests
    (snapshot / "b.safetensors").resolve().unlink()
    assert "b.safetensors is not in the cache" in client.refusal(f"{REPOSITORY}@{commit}", HF_HUB_OFFLINE="1")
    assert content_of(client.fetch(f"{REPOSITORY}@{commit}")) == files


def test_a_push_during_the_download_mixes_nothing_in(hub, client):
    newer = FILES | {"tokenizer.json": b"[]"}

    def push(*_):
        hub.push(newer)

    hub.site.alter = push
    assert content_of(client.fetch()) == FILES
    assert content_of(client.fetch()) == newer
    assert len(hub.storage.gets()) == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (SMALL | {"pytorch_model.bin": b"x"}, "only as a pickle"),
        (SMALL | {"pytorch_model.bin.index.json": b"{}"}, "only as a pickle"),
        (SMALL, "has no weights"),
        (FILES | {"config.json": b'{"model_type": "unknown_family"}'}, "unknown_family"),
        (sharded("a.safetensors"), "lacks a.safetensors"),
        (sharded(), "no weight_map"),
        (sharded("../../../a.safetensors"), "not a safetensors file beside it"),
        (sharded("/a.safetensors"), "not a safetensors file beside it"),
        (sharded("a.bin"), "not a safetensors file beside it"),
        (sharded(7), "not a safetensors file beside it"),
        (SMALL | {"model.safetensors.index.json": b"{"}, "not valid JSON"),
    ],
)
def test_unusable_repositories_leave_nothing(hub, client, files, cause):
    hub.push(files)
    assert cause in client.refusal()


def test_wrong_names_and_settings_leave_nothing(hub, client):
    assert "owner/typo is neither a folder nor a repository" in client.refusal("owner/typo")
    assert "no branch, tag or commit named v2" in client.refusal(REPOSITORY + "@v2")
    assert "not a hub id" in client.refusal(REPOSITORY + "@../..")
    assert "HF_HUB_OFFLINE" in client.refusal(HF_HUB_OFFLINE="1")
    assert "HF_ENDPOINT" in client.refusal(HF_ENDPOINT="mirror")
    assert "HF_HUB_DOWNLOAD_TIMEOUT" in client.refusal(HF_HUB_DOWNLOAD_TIMEOUT="soon")
    assert "HF_HUB_ETAG_TIMEOUT" in client.refusal(HF_HUB_ETAG_TIMEOUT="0")
    assert "line break" in client.refusal(HF_TOKEN=TOKEN + "\r\nmore")
    hub.token = "another"
    assert "owner/model is gated:" in client.refusal()
    assert "the token has no access" in client.refusal(HF_TOKEN=TOKEN)


def test_other_denials_are_told_apart(hub, client):
    hub.site.alter = lambda *_: Reply(403, {"X-Error-Message": "Access to this resource is disabled."})
    assert "the hub has disabled owner/model" in client.refusal()
    hub.site.alter = lambda *_: Reply(403, {"X-Error-Code": "EgressLimitReached"})
    assert "limit on downloaded bytes" in client.refusal(status=1)


@pytest.mark.parametrize("header", ["ETag", "X-Repo-Commit"])
@pytest.mark.parametrize("value", ["../../../../outside", None])
def test_a_server_does_not_choose_paths(hub, client, header, value):
    hub.site.alter = lambda _, reply: reply.headers.update({header: value})
    assert "no valid commit and etag" in client.refusal(status=1)


def test_a_mirror_that_ignores_the_commit_is_caught(hub, client):
    hub.site.alter = lambda _, reply: reply.headers.update({"X-Repo-Commit": "0" * 40})
    assert "in place of" in client.refusal(f"{REPOSITORY}@{hub.branches['main']}", status=1)


def test_redirects_are_bounded_and_only_http(hub, client):
    hub.site.alter = lambda *_: Reply(302, {"Location": "/again"})
    assert "redirects more than" in client.refusal(status=1)
    hub.site.alter = lambda *_: Reply(302, {"Location": client.home.as_uri()})
    assert "neither http nor https" in client.refusal(status=1)


def test_token_stays_with_the_endpoint_and_off_the_disk(hub, client):
    hub.token = TOKEN

    def rename(request, reply):
        if request.revision == "main":
            return Reply(307, {"Location": f"/{REPOSITORY}/resolve/{hub.branches['main']}/{request.name}"})

    hub.site.alter = rename
    assert content_of(client.fetch(HF_TOKEN=TOKEN)) == FILES
    assert hub.storage.requests
    assert TOKEN not in repr(hub.storage.requests)
    assert not [path for path in client.home.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_token_does_not_follow_to_another_name_of_the_host(hub, client):
    def move(request, _):
        if request.headers["host"].startswith("127."):
            path = f"{REPOSITORY}/resolve/{request.revision}/{request.name}"
            return Reply(308, {"Location": f"http://localhost:{hub.site.server_port}/{path}"})

    hub.site.alter = move
    assert content_of(client.fetch(HF_TOKEN=TOKEN)) == FILES
    seen = {(request.headers["host"].split(":")[0], TOKEN in repr(request)) for request in hub.site.requests}
    assert seen == {("127.0.0.1", True), ("localhost", False)}


def test_token_of_a_login(hub, client):
    hub.token = TOKEN
    client.cache.parent.mkdir(parents=True)
    (client.cache.parent / "token").write_text(TOKEN + "\n")
    assert "gated" in client.refusal(HF_TOKEN="comes_first")
    assert "gated" in client.refusal(HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
    assert content_of(client.fetch()) == FILES


class TwoSchemes(Server):
    """Speaks https and http on one port."""

    def finish_request(self, connection, address):
        if connection.recv(1, socket.MSG_PEEK) == b"\x16":
            connection = self.context.wrap_socket(connection, server_side=True)
        super().finish_request(connection, address)


def secure_server(answer, folder):
    """With its certificate, which nobody has signed."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    server = TwoSchemes(answer)
    server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.context.load_cert_chain(certificate, key)
    return server, certificate


def test_the_authorities_are_also_those_of_a_proxy(hub, client, tmp_path):
    proxy, certificate = secure_server(lambda _, request: hub.answer(REPOSITORY, request), tmp_path)
    client.env["http_proxy"] = proxy.url.replace("http", "https")
    try:
        assert "cannot be verified" in client.refusal(status=1)
        client.fetch(REPOSITORY, "config", CURL_CA_BUNDLE=str(certificate))
    finally:
        proxy.stop()
    assert proxy.requests and not hub.site.requests


def test_certificates_are_verified_and_the_token_never_drops_to_http(hub, client, tmp_path):
    server, certificate = secure_server(hub.answer, tmp_path)
    commit = hub.branches["main"]
    hub.branches["plain"] = commit
    plain = Reply(307, {"Location": f"{server.url}/{REPOSITORY}/resolve/plain/config.json"})
    server.alter = lambda request, _: plain if request.revision == "main" else None
    client.env |= {"HF_ENDPOINT": server.url.replace("http", "https"), "HF_TOKEN": TOKEN}
    try:
        assert "cannot be verified" in client.refusal(status=1)
        assert not server.requests
        for variable in ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
            client.fetch(HF_HOME=str(client.home / variable), **{variable: str(certificate)})
    finally:
        server.stop()
    seen = {(request.revision, TOKEN in repr(request)) for request in server.requests}
    assert seen == {("main", True), (commit, True), ("plain", False)}


def test_broken_transfers_continue_for_as_long_as_they_advance(hub, client):
    hub.storage.alter = lambda _, reply: setattr(reply, "cut", 40_000)
    assert content_of(client.fetch()) == FILES
    starts = [request.headers.get("range") for request in hub.storage.gets()]
    assert starts == [None] + [f"bytes={first}-" for first in range(40_000, len(WEIGHTS), 40_000)]


def test_busy_and_stalled_servers_are_tried_again(hub, client):
    faults = [Reply(503, {}), Reply(429, {"Retry-After": 1})]
    hub.site.alter = lambda *_: faults.pop(0) if faults else None
    release = threading.Event()

    def stall(*_):
        if len(hub.storage.requests) == 1:
            release.wait(100)

    hub.storage.alter = stall
    assert content_of(client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")) == FILES
    release.set()
    assert "status 503; trying again in 0.25 s" in client.messages
    assert "status 429; trying again in 1 s" in client.messages
    assert "Timeout" in client.messages


def test_a_used_up_rate_limit_is_waited_out(hub, client):
    # The hub sends this header with every reply, so it counts only where no request remains.
    faults = [Reply(429, {"RateLimit": '"resolvers";r=7;t=200'}), Reply(429, {"RateLimit": '"resolvers"; r=0; t=0'})]
    hub.site.alter = lambda *_: faults.pop(0) if faults else None
    client.fetch(REPOSITORY, "config")
    assert re.findall(r"trying again in (\S+) s", client.messages) == ["0.25", "1"]


def test_a_server_may_give_a_date_to_wait_for(hub, client):
    hub.site.alter = lambda *_: Reply(503, {"Retry-After": email.utils.formatdate(time.time() + 200, usegmt=True)})
    with client.start() as waiting:
        notice = waiting.stderr.readline()
        waiting.kill()
    assert 100 < float(re.search(r"trying again in (\S+) s", notice)[1]) <= 200


def test_a_long_wait_is_the_sleep_that_the_watchdog_of_a_job_allows(hub, client):
    def system_call_of(process):
        return Path(f"/proc/{process.pid}/syscall").read_text().split()[0]

    hub.site.alter = lambda *_: Reply(429, {"Retry-After": 100})
    with client.start() as waiting, subprocess.Popen(["sleep", "100"]) as sleeping:
        try:
            assert "trying again in 100 s" in waiting.stderr.readline()
            deadline = time.monotonic() + 10
            while not system_call_of(waiting) == system_call_of(sleeping) != "running":
                assert time.monotonic() < deadline
                time.sleep(0.01)
        except (FileNotFoundError, PermissionError):
            pytest.skip("this kernel does not show a process's system call")
        finally:
            waiting.kill()
            sleeping.kill()


def test_a_cached_copy_serves_after_the_shorter_timeout(hub, client):
    snapshot = client.fetch()
    release = threading.Event()

    def stall(*_):
        release.wait(20)

    hub.site.alter = stall
    assert client.fetch(HF_HUB_ETAG_TIMEOUT="1", HF_HUB_DOWNLOAD_TIMEOUT="60") == snapshot
    release.set()
    assert "Using the cached copy of owner/model" in client.messages


def test_a_failed_update_keeps_the_old_copy_and_its_own_start(hub, client):
    older = SMALL | {"model.safetensors": b"older"}
    hub.push(older)
    client.fetch()
    hub.push(FILES)
    hub.storage.alter = lambda request, reply: (
        Reply(500, {}) if "range" in request.headers else Reply(200, {}, reply.body[:1000])
    )
    client.run(1)
    assert "ended after 1000 of 300000 bytes" in client.messages
    assert "cannot download model.safetensors" in client.messages
    assert content_of(client.fetch(HF_HUB_OFFLINE="1")) == older
    hub.storage.alter = lambda *_: None
    assert content_of(client.fetch()) == FILES
    assert hub.storage.requests[-1].headers["range"] == "bytes=1000-"


@pytest.mark.parametrize("partial", [bytes(1000), WEIGHTS, WEIGHTS + b"more"], ids=["damaged", "whole", "too long"])
def test_any_leftover_ends_as_the_right_file(client, partial):
    client.leave_partial(partial)
    assert content_of(client.fetch()) == FILES
    assert not list(client.folder.rglob("*.incomplete"))


@pytest.mark.parametrize("infix", ["", ".another-host"])
def test_a_writer_that_the_lock_does_not_stop_cannot_reach_our_file(hub, client, infix):
    with client.leave_partial(WEIGHTS[:1000], infix).open("ab", buffering=0) as other:
        snapshot = client.fetch()
        other.write(WEIGHTS[1000:2000])
    assert content_of(snapshot) == FILES
    assert [request.headers["range"] for request in hub.storage.gets()] == ["bytes=1000-"]
    assert not list(client.folder.rglob("*.incomplete"))


def test_a_file_that_another_machine_takes_over_is_begun_again(hub, client):
    client.fetch(REPOSITORY, "config")
    content = FILES["tokenizer.json"]
    own = client.folder / "blobs" / f"{hashlib.sha1(content).hexdigest()}.{socket.gethostname()}.incomplete"
    own.write_bytes(content[:1])
    hub.site.alter = lambda request, _: own.unlink() if "range" in request.headers else None
    assert content_of(client.fetch(REPOSITORY, "tokenizer")) == SMALL
    assert "another process has changed" in client.messages


@pytest.mark.parametrize(
    "reply",
    [Reply(200, {}, WEIGHTS), Reply(416, {}), Reply(206, {"Content-Range": "bytes 0-299999/300000"}, WEIGHTS)],
    ids=["ignored", "refused", "wrong"],
)
def test_servers_that_cannot_continue(hub, client, reply):
    client.leave_partial(WEIGHTS[:1000])
    hub.storage.alter = lambda request, _: reply if "range" in request.headers else None
    assert content_of(client.fetch()) == FILES
    assert "checksum" not in client.messages


def test_wrong_content_never_enters_the_cache(hub, client):
    hub.storage.alter = lambda *_: Reply(200, {}, WEIGHTS[::-1])
    client.run(1)
    assert "does not match its checksum, in two downloads" in client.messages
    assert not list((client.folder / "blobs").glob(ETAG + "*"))
    assert not (client.folder / "refs").exists()


def test_a_file_larger_than_the_disk_is_not_begun(hub, client):
    hub.site.alter = lambda _, reply: reply.headers.update({"X-Linked-Size": 1 << 62} if reply.status == 302 else {})
    client.run(1)
    assert "set HF_HOME to a folder on a larger disk" in client.messages
    assert not hub.storage.requests


def test_cached_copy_serves_when_the_hub_is_down(hub, client):
    snapshot = client.fetch()
    hub.site.alter = lambda *_: Reply(503, {})
    assert client.fetch() == snapshot
    assert "Using the cached copy of owner/model" in client.messages
    assert "trying again" not in client.messages

    def hang_up(*_):
        raise ConnectionError

    hub.site.alter = hang_up
    assert client.fetch() == snapshot
    assert "Using the cached copy of owner/model" in client.messages


def test_processes_wait_for_the_lock_and_download_once(hub, client):
    lock = client.cache / ".locks/models--owner--model" / f"{ETAG}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        processes = [client.start() for _ in range(3)]
        for process in processes:
            assert any("is downloading model.safetensors" in line for line in process.stderr)
        assert not hub.storage.requests
    for process in processes:
        assert content_of(Path(process.communicate(timeout=120)[0].strip())) == FILES
    assert len(hub.storage.gets()) == 1
    assert {path.stat().st_mode & 0o060 for path in lock.parent.iterdir()} == {0o060}


def test_the_program_takes_a_hub_id(hub, client, stoker, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("The stoker feeds the fire, and the engine pulls the train.\n" * 8)
    common = {"data": text, "seq_len": 16, "device": "cpu"}
    stoker("train", model="gpt2-tiny", tokenizer="bytes", steps=1, batch_size=2, out=tmp_path / "run", **common)
    files = content_of(tmp_path / "run/model")
    stoker.env = client.env | {"STOKER_CACHE": str(stoker.cache)}

    unknown = json.dumps(json.loads(files["config.json"]) | {"model_type": "unheard_of"}).encode()
    hub.push(files | {"config.json": unknown})
    assert "unheard_of" in stoker.refusal("eval", model=REPOSITORY, **common)
    hub.push({"config.json": files["config.json"], "pytorch_model.bin": b"x"})
    assert "pickle" in stoker.refusal("eval", model=REPOSITORY, **common)
    assert not list(client.home.iterdir())

    hub.push(files)
    local = stoker.json("eval", model=tmp_path / "run/model", **common)
    assert stoker.json("eval", model=REPOSITORY, **common)["loss"] == local["loss"]


def test_a_plan_fetches_only_the_config(hub, client, stoker):
    plan = stoker.json("plan", model=REPOSITORY, gpu="h100", env=client.env)
    assert plan["parameters"] == 124_439_808
    assert {request.name for request in hub.site.gets()} == {"config.json"}
    assert not hub.storage.requests
