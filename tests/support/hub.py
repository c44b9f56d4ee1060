"""A stand-in for the Hugging Face Hub on loopback, with the calls that its file system makes."""

import hashlib
import json
import re
from contextlib import suppress
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.server import Handler, Request, Server

_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class _HubHandler(Handler):
    def do_GET(self):
        self.server.requests.append(Request(self.path, dict(self.headers)))
        with suppress(ConnectionError):
            self._answer(urlsplit(self.path))

    do_HEAD = do_GET

    def reply(self, status, body=b"", headers=None):
        super().reply(status, b"" if self.command == "HEAD" else body, headers)

    def do_POST(self):
        self.form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.do_GET()

    def _answer(self, url):
        hub = self.server
        if hub.refusals and url.path.startswith("/api/"):
            return self.reply(429, b"{}", hub.refusals.pop())
        if file := _FILE.fullmatch(url.path):
            repo, call, revision, path = file[1], "resolve", file[2], file[3]
        elif api := _API.fullmatch(url.path):
            repo, call, revision, path = api.groups()
        else:
            return self.reply(404)
        revision, path = unquote(revision or "main"), unquote(path or "")
        is_allowed = hub.token is None or self.headers["Authorization"] == f"Bearer {hub.token}"
        if repo not in hub.repos or not is_allowed:
            return self._error(401, "RepoNotFound")
        if revision in hub.repos[repo]:
            revision = hub.commit(hub.repos[repo][revision])
        if (files := hub.commits.get(revision)) is None:
            return self._error(404, "RevisionNotFound")
        if call == "resolve" and hub.is_gated:
            return self._error(401, "GatedRepo")
        if call == "resolve" and path in files:  # the bytes lie on another host
            stored = hub.storage.add(hashlib.sha256(files[path]).hexdigest(), files[path])
            etag = _etag_of(path, files[path])
            return self.reply(302, headers={"Location": stored, "X-Linked-Etag": f'"{etag}"'})
        entries = _entries(files)
        if call == "paths-info":
            return self._json([entries[each] for each in self.form["paths"] if each in entries])
        if call in (None, "revision"):
            return self._json({"id": repo, "sha": revision})
        start = f"{path}/" if path else ""
        below = [name for name in entries if name.startswith(start)]
        if call == "resolve" or not below:
            return self._error(404, "EntryNotFound")
        is_recursive = "recursive=true" in url.query.lower()
        shown = (name for name in below if is_recursive or "/" not in name[len(start) :])
        return self._json([entries[name] for name in shown])

    def _json(self, value):
        self.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _error(self, status, code):
        self.reply(status, b"{}", {"X-Error-Code": code})


def _etag_of(path, data):
    if path.endswith(".bin"):  # as if in Git LFS
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def _entries(files):
    entries = {}
    for path, data in sorted(files.items()):
        for slash in re.finditer("/", path):
            folder = path[: slash.start()]
            entries[folder] = {"type": "directory", "path": folder, "oid": "0" * 40, "size": 0}
        oid = hashlib.sha1(data).hexdigest()
        entries[path] = {"type": "file", "path": path, "oid": oid, "size": len(data)}
    return entries


class Hub(Server):
    """`repos` maps a dataset's id to its revisions, and each of those to its files' bytes."""

    def __init__(self):
        self.repos, self.token, self.storage = {}, None, Server()
        self.commits, self.is_gated = {}, False
        self.refusals = []  # the headers of a 429 for each of the next calls of the API
        super().__init__()
        self.RequestHandlerClass = _HubHandler

    def commit(self, files):
        """A revision's files become a commit when they are first asked for."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[commit] = dict(files)
        return commit

    def stop(self):
        self.storage.stop()
        super().stop()
