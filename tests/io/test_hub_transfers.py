"""Downloads that break, stall, go wrong or meet each other."""

import email.utils
import fcntl
import hashlib
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from mock_hub import ETAG, FILES, REPOSITORY, SMALL, WEIGHTS, Reply, content_of

pytest_plugins = ["hub_fixtures"]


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
