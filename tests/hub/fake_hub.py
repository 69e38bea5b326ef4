"""A small Hub on loopback, for the real client: private repositories, tokens, branches, commits and LFS."""

import base64
import fnmatch
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import get_session

WRITE_TOKEN, READ_TOKEN = "made-up-write-token", "made-up-read-token"
_REPO = r"(?P<name>[^/]+/[^/]+)"


@dataclass
class Repository:
    private: bool
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr((len(self.commits), sorted(files))).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    @property
    def files(self):
        return self.commits[self.branches["main"]]


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.blobs, self.requests = {}, {}, []

    def environment(self, home, token=WRITE_TOKEN):
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_TOKEN": token, "HF_HUB_DISABLE_XET": "1"}


@contextmanager
def running_hub(home):
    """Yield a hub that this process is logged in to, with an empty cache in `home`. No other host can be reached."""
    import transformers.dynamic_module_utils
    import transformers.utils.hub

    def stay_on_loopback(request):
        assert str(request.url).startswith(hub.url), request.url

    with FakeHub() as hub, pytest.MonkeyPatch.context() as patch:
        for name, value in hub.environment(home).items():
            patch.setenv(name, value)
        # The libraries read the environment once, when they are imported.
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }.items():
            patch.setattr(constants, name, value)
        patch.setattr(hf_api.api, "endpoint", hub.url)
        patch.setattr(transformers.utils.hub, "_hf_api", None)
        patch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(home / "modules"))
        hooks = get_session().event_hooks
        patch.setitem(hooks, "request", [stay_on_loopback, *hooks["request"]])
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            yield hub
        finally:
            hub.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        for pattern, writes, answer in _ROUTES:
            if match := re.fullmatch(pattern, path):
                if writes and self.token != WRITE_TOKEN:
                    return self.send({"error": "No right to write"}, 403 if self.token == READ_TOKEN else 401)
                return self.dispatch(answer, **match.groupdict())
        return self.send({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def dispatch(self, answer, name=None, revision=None, **others):
        if name:
            self.name, self.revision, self.repository = name, revision or "main", self.server.repositories.get(name)
            if self.repository is None or (self.repository.private and self.token not in (WRITE_TOKEN, READ_TOKEN)):
                return self.send({}, 404 if self.token else 401, {"X-Error-Code": "RepoNotFound"})
            self.sha = self.repository.branches.get(self.revision, self.revision)
            if self.sha not in self.repository.commits:
                return self.send({}, 404, {"X-Error-Code": "RevisionNotFound"})
            self.files = self.repository.commits[self.sha]
        return answer(self, **others)

    def send(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        if status >= 400:
            self.send_header("Content-Type", "application/json")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass

    def agree(self):
        self.send({})

    def create(self):
        wanted = json.loads(self.body)
        name = f"{wanted['organization'] or 'me'}/{wanted['name']}"
        exists = name in self.server.repositories
        if not exists:
            self.server.repositories[name] = Repository(wanted.get("visibility") == "private")
            self.server.repositories[name].commit({".gitattributes": b"*.safetensors filter=lfs"})
        self.send({"url": f"{self.server.url}/{name}"}, 409 if exists else 200)

    def branch(self, branch):
        self.repository.branches.setdefault(branch, self.sha)
        self.send({})

    def describe(self):
        siblings = [{"rfilename": name} for name in self.files]
        self.send({"id": self.name, "sha": self.sha, "private": self.repository.private, "siblings": siblings})

    def tree(self, folder):
        files = {name: content for name, content in self.files.items() if name.startswith(folder.lstrip("/"))}
        self.send(
            [{"type": "file", "path": name, "size": len(each), "oid": _oid(each)} for name, each in files.items()]
        )

    def download(self, path):
        headers = {"X-Repo-Commit": self.sha}
        if path not in self.files:
            return self.send({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.send(self.files[path], headers=headers | {"ETag": _oid(self.files[path])})

    def choose_modes(self):
        request = json.loads(self.body)
        # Like the Hub, it obeys the root's .gitignore alone. It knows only patterns for a name at any depth.
        patterns = [line.rstrip("/") for line in request.get("gitIgnore", "").split()]
        for each in request["files"]:
            each["uploadMode"] = "lfs" if each["path"].endswith((".safetensors", ".onnx")) else "regular"
            each["shouldIgnore"] = any(fnmatch.filter(each["path"].split("/"), pattern) for pattern in patterns)
        self.send(request)

    def offer_uploads(self):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            each["actions"] = {"upload": {"href": f"{self.server.url}/blob"}}
        self.send({"objects": objects})

    def store(self):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.send({})

    def commit(self):
        files = dict(self.files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        sha = self.repository.commit(files, self.revision)
        self.send({"commitOid": sha, "commitUrl": f"{self.server.url}/{self.name}/commit/{sha}"})


def _oid(content):
    return hashlib.sha1(content).hexdigest()


# A path, whether it needs the right to write, and its answer.
_ROUTES = (
    ("/api/repos/create", True, _Handler.create),
    ("/api/validate-yaml", False, _Handler.agree),
    (f"/api/models/{_REPO}/auth-check/write", True, _Handler.agree),
    (f"/api/models/{_REPO}/branch/(?P<branch>.+)", True, _Handler.branch),
    (f"/api/models/{_REPO}/preupload/(?P<revision>.+)", True, _Handler.choose_modes),
    (f"/api/models/{_REPO}/commit/(?P<revision>.+)", True, _Handler.commit),
    (f"/api/models/{_REPO}/tree/(?P<revision>[^/]+)(?P<folder>.*)", False, _Handler.tree),
    (f"/api/models/{_REPO}(/revision/(?P<revision>.+))?", False, _Handler.describe),
    (f"/{_REPO}.git/info/lfs/objects/batch", True, _Handler.offer_uploads),
    ("/blob", False, _Handler.store),
    (f"/{_REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", False, _Handler.download),
)
