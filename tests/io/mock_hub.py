"""A Hugging Face hub on the loopback interface, with a second server as its storage for large files."""

import hashlib
import json
import random
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "owner/model"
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


@dataclass
class Request:
    method: str
    name: str
    revision: str
    headers: dict


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""
    # Where the connection breaks, although the headers promise the whole body.
    cut: int | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        request = Request(self.command, name, unquote(revision), {k.lower(): v for k, v in self.headers.items()})
        self.server.requests.append(request)
        reply = self.server.answer(repository, request)
        reply = self.server.alter(request, reply) or reply
        self.send_response(reply.status)
        for key, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut])
            self.close_connection = reply.cut is not None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        # A test may change a reply in place, or return another.
        self.alter = lambda request, reply: None
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def gets(self):
        return [request for request in self.requests if request.method == "GET"]

    def handle_error(self, *_):
        """A client that hangs up is no fault of the server's."""

    def stop(self):
        self.shutdown()
        self.server_close()


def content_reply(request, content, headers):
    if "range" not in request.headers:
        return Reply(200, headers, content)
    first = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
    return Reply(206, headers | {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}, content[first:])


class MockHub:
    def __init__(self):
        self.commits = {}
        self.branches = {}
        self.token = None  # makes the repository gated
        self.site = Server(self.answer)
        self.storage = Server(self.answer_storage)

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.branches[branch] = commit
        return commit

    def answer(self, repository, request):
        if repository != REPOSITORY:
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Reply(403 if "authorization" in request.headers else 401, {"X-Error-Code": "GatedRepo"})
        commit = self.branches.get(request.revision, request.revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        content = self.commits[commit].get(request.name)
        if content is None:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        if not request.name.endswith((".safetensors", ".bin")):
            return content_reply(request, content, headers | {"ETag": f'W/"{hashlib.sha1(content).hexdigest()}"'})
        headers["X-Linked-ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        headers["X-Linked-Size"] = len(content)
        headers["Location"] = f"{self.storage.url}/{repository}/resolve/{commit}/{request.name}"
        return Reply(302, headers, b"Found")

    def answer_storage(self, _, request):
        return content_reply(request, self.commits[request.revision][request.name], {"ETag": '"of-the-storage"'})

    def stop(self):
        self.site.stop()
        self.storage.stop()
