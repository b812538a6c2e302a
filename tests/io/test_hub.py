"""What is downloaded from a mock hub, held against huggingface_hub's own use of the cache."""

import hashlib
import json
import os
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import ETAG, FILES, REPOSITORY, SMALL, Reply, content_of, sharded

pytest_plugins = ["hub_fixtures"]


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


# Versions of Python differ on what follows a brace that is never closed.
@pytest.mark.parametrize("value", ["~/$PART/${PART}s", "$HOME/$UNSET/${UNSET}/$/a$PART$PART.b$/${PART", "~/$NESTED"])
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
