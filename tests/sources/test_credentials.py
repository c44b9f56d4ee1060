"""Credentials reach workers, and no saved pickle, record or error."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import pytest

from cachepipe import CachepipeError, Pipe, Source
from cachepipe.sources import urls
from cachepipe.sources.environment import FromEnvironment

SECRET = "made-up-" + "secret"
URL = "https://data.example/a.txt"
WITH_CREDENTIALS = [
    Source(URL, headers={"Authorization": f"Bearer {SECRET}"}),
    Source(URL, headers={"X-Api-Key": SECRET}),
    Source(URL, mirrors=[f"https://me:{SECRET}@copy.example/a.txt"]),
    Source("s3://bucket/a.txt", storage_options={"secret": SECRET}),
    Source("s3://b/a.txt", storage_options={"client_kwargs": {"aws_session_token": SECRET}}),
    Source("az://b/a.txt", storage_options={"connection_string": f"AccountKey={SECRET}"}),
    Source("zip://a.txt", storage_options={"fo": f"https://data.example/a.zip?sig={SECRET}"}),
    f"https://{SECRET}@data.example/a.txt",
    f"sftp://me:{SECRET}@data.example/a.txt",
    f"{URL}?X-Amz-Signature={SECRET}",
    f"{URL};jsessionid={SECRET}",
]


@pytest.mark.parametrize("source", WITH_CREDENTIALS, ids=range(len(WITH_CREDENTIALS)))
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_pickle_with_a_credential_is_refused(source, dumps):
    pipe = Pipe([source]).download().read_lines()
    for held in (pipe, pipe.cache("x")):
        with pytest.raises(CachepipeError, match=r"credential.*warm") as raised:
            dumps({"data": held})
        assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        Source(f"{URL}?download=true&author=me", headers={"Accept": "text/csv"}),
        Source(URL, headers={"Authorization": FromEnvironment("TOKEN", "Bearer ")}),
        Source("gs://bucket/a.txt", storage_options={"token": "anon"}),
        Source("abfs://container@account.dfs.core.windows.net/a.txt"),
        Source("github://org:repo@main/a.txt"),
    ],
)
def test_a_source_with_no_credential_pickles(source):
    assert pickle.loads(pickle.dumps(source)) == source


def test_a_copy_and_another_process_get_the_credentials():
    sources = WITH_CREDENTIALS[:7]
    assert copy.deepcopy(sources) == sources
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(list, sources).result() == sources
        assert pool.submit(list, Pipe(WITH_CREDENTIALS)).result() == WITH_CREDENTIALS
        with pytest.raises(CachepipeError, match="credential"):  # a worker that saves a checkpoint
            pool.submit(pickle.dumps, sources).result()


@pytest.mark.parametrize(
    "url",
    [
        f"{URL};jsessionid={SECRET}",
        f"https://data.example/v1;sid={SECRET}/a.txt",
        f"https://data.example/(S({SECRET}))/a.txt",
        f"{URL}?id={SECRET}",
    ],
)
def test_a_session_or_a_query_value_is_not_shown(url):
    assert Source(url).name == "a.txt"
    assert SECRET not in repr(Source(url)) + urls.scrubbed(f"Cannot get {url} now")
