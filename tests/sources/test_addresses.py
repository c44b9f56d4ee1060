"""A source is told from another by all that chooses its file, and by no credential."""

import base64
import io
import warnings

import fsspec
import pytest

from cachepipe import Pipe, Source
from cachepipe.errors import CachepipeWarning
from cachepipe.sources.location import address_of, other_addresses, shared_address
from tests.support.files import zip_of


def read(source):
    (file,) = Pipe([source]).download()
    return file.read()


def with_options(url, **options):
    return Source(url, storage_options=options)


def with_header(name, value, **more):
    return Source("https://host/a", headers={name: value}, **more)


CHOOSERS = {
    "container": lambda v: Source(f"abfs://{v}@account.dfs.core.windows.net/a"),
    "bucket": lambda v: Source(f"oci://{v}@namespace/a"),
    "github owner": lambda v: Source(f"github://{v}:repo@main/a"),
    "github repository": lambda v: Source(f"github://org:{v}@main/a"),
    "git ref": lambda v: Source(f"git://repo:{v}@a"),
    "hub model": lambda v: Source(f"hf://{v}@main/a"),
    "member with an @": lambda v: Source(f"zip://{v}@2x.png::/a.zip"),
    "container in a chain": lambda v: Source(f"zip://a::abfs://{v}@account/a.zip"),
    "container in fo": lambda v: with_options("zip://a", fo=f"abfs://{v}@account/a.zip"),
    "query in fo": lambda v: with_options("zip://a", fo=f"https://host/get?st={v}&token=t"),
    "buffer": lambda v: with_options("zip://a", fo=io.BytesIO(v.encode())),
    "references": lambda v: with_options("reference://a", fo={"a": [f"s3://b/{v}", 0, 9]}),
    "opened file": lambda v: with_options("zip://a", fo=fsspec.open(f"memory://{v}.zip")),
    "file system": lambda v: with_options(
        "dir://a", fs=fsspec.filesystem("dir", path=f"/{v}", fs=fsspec.filesystem("memory"))
    ),
    "ref": lambda v: with_options("git://a", path="/repo", ref=v),
    "revision": lambda v: with_options("hf://datasets/o/r/a", revision=v),
    "revision with a key": lambda v: Source("hf://o/r/a", key="k", storage_options={"revision": v}),
    "chained server": lambda v: with_options("zip://a::s3://b/a.zip", s3={"endpoint_url": v}),
    "target server": lambda v: with_options(
        "zip://a", target_options={"client_kwargs": {"endpoint_url": v}}
    ),
    "connection string": lambda v: with_options(
        "az://c/a", connection_string=f"AccountName={v};AccountKey=k"
    ),
    "language": lambda v: with_header("Accept-Language", v),
    "media type": lambda v: with_header("accept", f"text/{v}"),
    "API version": lambda v: with_header("X-GitHub-Api-Version", v),
    "language with a key": lambda v: with_header("Accept-Language", v, key="k"),
    "unknown header": lambda v: with_header("X-Customer", v),
    "unknown header in an option": lambda v: with_options(
        "zip://a::https://h/a", https={"headers": {"X-Customer": v}}
    ),
    "user": lambda v: Source(f"https://{v}:secret@host/a"),
    "user with no password": lambda v: Source(f"sftp://{v}@host/a"),
    "user in a chain": lambda v: Source(f"zip://a::ftp://{v}:secret@host/a.zip"),
    "user in an option": lambda v: with_options("ftp://host/a", username=v),
    "user in a header": lambda v: with_header(
        "Authorization", "Basic " + base64.b64encode(f"{v}:secret".encode()).decode()
    ),
}
CREDENTIALS = {
    "password": lambda v: Source(f"https://me:{v}@host/a"),
    "token as a login": lambda v: Source(f"https://{v}@host/a"),
    "login of an unknown scheme": lambda v: Source(f"other://{v}:{v}@host/a"),
    "login in a chain": lambda v: Source(f"zip://a::ftp://me:{v}@host/a.zip"),
    "gist token": lambda v: Source(f"gist://:{v}@1234/a"),
    "login in fo": lambda v: with_options("zip://a", fo=f"https://me:{v}@host/a.zip"),
    "S3 signature in fo": lambda v: with_options(
        "zip://a", fo=f"https://h/a?X-Amz-Date={v}&X-Amz-Signature={v}"
    ),
    "Azure signature in fo": lambda v: with_options("zip://a", fo=f"https://h/a?se={v}&sig={v}"),
    "beside a ref": lambda v: with_options("github://o:r@/a", sha="1", username=v, token=v),
    "chained secret": lambda v: with_options("zip://a::s3://b/a", s3={"key": v, "secret": v}),
    "token as a dict": lambda v: with_options("gs://b/a", token={"version": v}),
    "credential object": lambda v: with_options("az://c/a", credential=object()),
    "connection string": lambda v: with_options(
        "az://c/a", connection_string=f"AccountName=n;AccountKey={v}=="
    ),
    "header in an option": lambda v: with_options(
        "zip://a::https://h/a", https={"headers": {"Cookie": v}}
    ),
    "authorization": lambda v: with_header("Authorization", v),
    "token with a choosing word": lambda v: with_header("X-Tenant-Token", v),
    "id of a request": lambda v: with_header("X-Request-Id", v),
}
RELEASED = {
    "540b339f32130f2f0bb73152d56bf3b0": Source(
        "https://me:pw@host/a.txt?id=1", headers={"Authorization": "t", "Accept": "*/*"}
    ),
    "94490bbe26bd38fff4b749abee45bb8f": Source(
        "https://token@host/a", headers={"User-Agent": "me", "Accept-Encoding": "gzip"}
    ),
    "a3dfeb935180cf44976c97ba11d1d9b5": Source(
        "s3://b/a", storage_options={"key": "k", "client_kwargs": {"endpoint_url": "http://e"}}
    ),
    "6b794f79a3bac7587e5474d1ee579c75": Source(
        "s3://b/a", storage_options={"anon": True, "client_kwargs": {"region_name": "eu"}}
    ),
    "0ff25d42d1485aab12cc2f13c1ba6e6a": Source(
        "az://c/a", storage_options={"account_name": "n", "account_key": "k"}
    ),
    "6e2f8b38dbd7f2870b3757e0ee446048": Source(
        "sftp://me@host/a", storage_options={"port": 2222, "password": "p"}
    ),
    "1c26e78e9eae496701ab638fae37f76b": Source("ftp://[::1]/a"),
    "2299fefe2a7d9f1cc42ef9c973e106c1": Source(
        "hf://datasets/o/r@v1/a", storage_options={"token": "t", "revision": None}
    ),
    "7b848879d7c98cae91321f1f320e19b0": Source(
        "zip://a::s3://b/a.zip", storage_options={"s3": {"anon": True}}
    ),
    "fdb350c942050d14d2fa931b340a8af0": Source("zip://a::/data/a.zip"),
    "a654cd1d16d97dbcdc1a2fb57b85f3f1": Source(
        "zip://a", key="k", storage_options={"fo": "https://host/a.zip?sig=1"}
    ),
    "90c005de9acd5d9b2bfbf2c00c797426": Source("/data/a::b"),
}


@pytest.mark.parametrize("make", CHOOSERS.values(), ids=CHOOSERS)
def test_what_chooses_the_file_is_in_the_address(make):
    assert address_of(make("one")) == address_of(make("one")) != address_of(make("two"))


@pytest.mark.parametrize("make", CREDENTIALS.values(), ids=CREDENTIALS)
def test_a_credential_is_not(make):
    assert address_of(make("one")) == address_of(make("two"))


@pytest.mark.parametrize("address", RELEASED)
def test_an_address_that_was_complete_in_the_first_release_is_unchanged(address):
    source = RELEASED[address]
    assert address == shared_address(source)
    assert address in (address_of(source), *other_addresses(source))


@pytest.mark.parametrize(
    "source", [with_options("zip://a.txt", fo="data.zip"), Source("zip://a.txt::data.zip")]
)
def test_archives_of_one_name_in_two_working_folders(source, folder, monkeypatch):
    for name in ("one", "two"):
        (folder / name).mkdir()
        (folder / name / "data.zip").write_bytes(zip_of({"a.txt": name}))
        monkeypatch.chdir(folder / name)
        assert read(source) == name.encode()


def test_the_repository_is_by_default_that_of_the_working_folder(folder, monkeypatch):
    sources = [Source("git://main@a"), with_options("git://main@a", path="/repo")]
    here = list(map(address_of, sources))
    monkeypatch.chdir(folder.parent)
    assert address_of(sources[0]) != here[0] and address_of(sources[1]) == here[1]


def test_an_option_that_cannot_be_told_apart_warns():
    with pytest.warns(CachepipeWarning, match="'fo' is a object.*key="):
        address_of(with_options("zip://a", fo=object()))


def echoing(header):
    return lambda h: h.reply(200, h.headers[header].encode(), {"Vary": f"Cookie, {header}"})


def test_each_language_is_fetched_once_whatever_the_cookie(server):
    url = server.add("a.txt", echoing("Accept-Language"))
    with warnings.catch_warnings(action="error"):
        for cookie in ("old", "new"):
            for language in ("en", "de"):
                source = Source(url, headers={"Accept-Language": language, "Cookie": cookie})
                assert read(source) == language.encode()
    assert len(server.requests) == 2


def test_each_value_of_an_unknown_header_is_a_file_of_its_own(server):
    url = server.add("a.txt", echoing("X-Colour"))
    for colour in ("red", "blue", "red"):
        assert read(Source(url, headers={"X-Colour": colour})) == colour.encode()
    assert len(server.requests) == 2
