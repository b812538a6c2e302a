"""What is refused, whom the client trusts, and where its token goes."""

import socket
import ssl
import subprocess

import pytest
from mock_hub import FILES, REPOSITORY, SMALL, TOKEN, Reply, Server, content_of, sharded

pytest_plugins = ["hub_fixtures"]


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
