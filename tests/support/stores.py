"""Stand-ins for S3, Google Cloud Storage and Azure on loopback, for their real client libraries."""

import base64
import hashlib
import itertools
import json
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.server import Handler, Request, Server

AZURE_KEY = base64.b64encode(b"dummy-account-key").decode()
_versions = itertools.count(1)


class Blob(NamedTuple):
    data: bytes
    version: int
    encoding: str | None = None

    @property
    def md5(self):
        return base64.b64encode(hashlib.md5(self.data).digest()).decode()


class _Handler(Handler):
    def do_GET(self):
        self.server.requests.append(Request(self.path, dict(self.headers)))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        with suppress(ConnectionError):
            self.server.answer(self, unquote(url.path), dict(parse_qsl(url.query)))

    do_HEAD = do_PUT = do_DELETE = do_GET

    def reply(self, status, body=b"", headers=None):
        headers = {"Content-Length": len(body), **(headers or {})}
        super().reply(status, b"" if self.command == "HEAD" else body, headers)

    def send_part(self, blob, headers):
        asked = self.headers["x-ms-range"] or self.headers["Range"] or ""
        headers = {"Content-Encoding": blob.encoding, **headers}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", asked)):
            return self.reply(200, blob.data, headers)
        start = int(span[1])
        part = blob.data[start : int(span[2]) + 1 if span[2] else None]
        where = f"bytes {start}-{start + len(part) - 1}/{len(blob.data)}"
        return self.reply(206, part, {"Content-Range": where, **headers})


class Bucket(Server):
    """One bucket or container, named "box"."""

    def __init__(self):
        self.blobs, self.reads = {}, 0
        self.before_read = lambda number: None
        self.refusal = None  # a status and a message, for each request
        super().__init__()
        self.RequestHandlerClass = _Handler

    def put(self, name, data, encoding=None):
        self.blobs[name] = Blob(data, next(_versions), encoding)
        return f"{self.protocol}://box/{name}"

    def read(self, name):
        self.reads += 1
        self.before_read(self.reads)
        return self.blobs.get(name)


class S3(Bucket):
    protocol, library = "s3", "s3fs"

    @property
    def variables(self):
        keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy")
        return {"AWS_ENDPOINT_URL": self.url, **keys}

    def answer(self, handler, path, query):
        if self.refusal:
            return handler.reply(self.refusal[0])
        if "list-type" in query:
            return handler.reply(200, self._listing(query))
        name = path.removeprefix("/box/")
        blob = self.read(name) if handler.command == "GET" else self.blobs.get(name)
        if blob is None:
            return handler.reply(404)
        etag = self._etag(blob)
        if handler.headers.get("If-Match", etag) != etag:
            return handler.reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        return handler.send_part(blob, {"ETag": etag})

    @staticmethod
    def _etag(blob):
        return f'"{hashlib.md5(blob.data).hexdigest()}"'

    def _listing(self, query):
        prefix, items = query.get("prefix", ""), {}
        for name, blob in sorted(self.blobs.copy().items()):
            if not name.startswith(prefix):
                continue
            if query.get("delimiter") and "/" in name[len(prefix) :]:
                folder = name[: name.index("/", len(prefix)) + 1]
                items[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
            else:
                facts = f"<Size>{len(blob.data)}</Size><ETag>{self._etag(blob)}</ETag>"
                items[name] = f"<Contents><Key>{name}</Key>{facts}</Contents>"
        return f"<ListBucketResult>{''.join(items.values())}</ListBucketResult>".encode()


class Google(Bucket):
    protocol, library = "gs", "gcsfs"

    @property
    def variables(self):
        return {"STORAGE_EMULATOR_HOST": self.url}

    def answer(self, handler, path, query):
        def as_json(value, status=200):
            handler.reply(status, json.dumps(value).encode())

        if self.refusal:
            status, message = self.refusal
            return as_json({"error": {"code": status, "message": message}}, status)
        if not (name := path.partition("/b/box/o/")[2]):
            found = [self._facts(n) for n in self.blobs if n.startswith(query.get("prefix", ""))]
            return as_json({"items": found})
        blob = self.read(name) if "alt" in query else self.blobs.get(name)
        if blob is None or int(query.get("generation", blob.version)) != blob.version:
            return as_json({}, 404)
        return handler.send_part(blob, {}) if "alt" in query else as_json(self._facts(name))

    def _facts(self, name):
        blob = self.blobs[name]
        facts = {"name": name, "size": str(len(blob.data)), "generation": str(blob.version)}
        return facts | {"md5Hash": blob.md5, "contentEncoding": blob.encoding}


class Azure(Bucket):
    """A copy is pending for its first three looks, and fails if its source has gone by then."""

    protocol, library = "az", "adlfs"

    def __init__(self):
        self.copies, self.outcomes, self.copies_fail = {}, {}, False
        self.before_put = lambda name: None
        super().__init__()

    @property
    def variables(self):
        text = f"AccountName=one;AccountKey={AZURE_KEY};BlobEndpoint={self.url}/one"
        return {"AZURE_STORAGE_CONNECTION_STRING": text}

    def answer(self, handler, path, query):
        if self.refusal:
            return handler.reply(self.refusal[0], headers={"x-ms-error-code": self.refusal[1]})
        if not (name := path.partition("/box/")[2]):
            return handler.reply(200, self._listing(query), {"Content-Type": "application/xml"})
        if handler.command == "PUT":
            self.before_put(name)
            if handler.headers["If-None-Match"] == "*" and name in self.blobs:
                return handler.reply(409, headers={"x-ms-error-code": "BlobAlreadyExists"})
            self.put(name, handler.body)
            if source := handler.headers["x-ms-copy-source"]:
                self.copies[name] = [unquote(source).partition("/box/")[2]] * 3
                self.outcomes[name] = "pending"
            return handler.reply(202 if source else 201)
        if (looks := self.copies.get(name)) and (source := looks.pop()) and not looks:
            has_failed = self.copies_fail or source not in self.blobs
            self.outcomes[name] = "failed" if has_failed else "success"
            self.put(name, b"" if has_failed else self.blobs[source].data)
        blob = self.read(name) if handler.command == "GET" else self.blobs.get(name)
        if blob is None:
            return handler.reply(404, headers={"x-ms-error-code": "BlobNotFound"})
        if handler.command == "DELETE":
            del self.blobs[name]
            return handler.reply(202)
        etag = f'"0x{blob.version}"'
        if handler.headers.get("If-Match", etag) != etag:
            return handler.reply(412, headers={"x-ms-error-code": "ConditionNotMet"})
        headers = {"ETag": etag, "x-ms-blob-type": "BlockBlob"}
        headers["Content-MD5"] = blob.md5 if handler.command == "HEAD" else None
        return handler.send_part(blob, headers | {"x-ms-copy-status": self.outcomes.get(name)})

    def _listing(self, query):
        prefix, items = query.get("prefix", ""), {}
        for name, blob in sorted(self.blobs.copy().items()):
            if not name.startswith(prefix):
                continue
            if "delimiter" in query and "/" in name[len(prefix) :]:
                folder = name[: name.index("/", len(prefix)) + 1]
                items[folder] = f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>"
            else:
                facts = f"<Content-Length>{len(blob.data)}</Content-Length>"
                facts += f"<BlobType>BlockBlob</BlobType><Etag>0x{blob.version}</Etag>"
                items[name] = f"<Blob><Name>{name}</Name><Properties>{facts}</Properties></Blob>"
        blobs = f"<Blobs>{''.join(items.values())}</Blobs><NextMarker/>"
        return f'<EnumerationResults ContainerName="box">{blobs}</EnumerationResults>'.encode()
