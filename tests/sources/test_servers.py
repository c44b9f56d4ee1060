"""The account or endpoint that the environment chooses is part of an address."""

import os
import subprocess
import sys

import pytest

from cachepipe import Source
from cachepipe.sources.environment import FromEnvironment
from cachepipe.sources.location import address_of
from cachepipe.sources.servers import from_environment

CONNECTION = "AZURE_STORAGE_CONNECTION_STRING"


@pytest.fixture(autouse=True)
def no_servers(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_ENDPOINT", "AWS_DEFAULT", "AWS_PROFILE", "AZURE_", "STORAGE_")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("url", "options", "variable", "value"),
    [
        ("s3://b/a", {}, "AWS_ENDPOINT_URL", "http://{}"),
        ("s3a://b/a", {"anon": True}, "AWS_ENDPOINT_URL_S3", "http://{}"),
        ("zip://a::s3://b/a.zip", {}, "AWS_ENDPOINT_URL", "http://{}"),
        ("zip://a", {"fo": "s3://b/a.zip"}, "AWS_ENDPOINT_URL", "http://{}"),
        ("reference://a", {"remote_protocol": "s3"}, "AWS_ENDPOINT_URL", "http://{}"),
        ("s3://b/a", {"endpoint_url": FromEnvironment("OURS")}, "OURS", "http://{}"),
        ("sftp:///a", {"host": FromEnvironment("OURS")}, "OURS", "{}"),
        ("gs://b/a", {}, "STORAGE_EMULATOR_HOST", "{}:9000"),
        ("gcs://b/a", {}, "GOOGLE_CLOUD_UNIVERSE_DOMAIN", "{}.example"),
        ("az://c/a", {}, "AZURE_STORAGE_ACCOUNT_NAME", "{}"),
        ("abfss://c@n.dfs.core.windows.net/a", {}, CONNECTION, "AccountName={};AccountKey=k"),
        ("abfs://c/a", {"account_name": "n"}, CONNECTION, "BlobEndpoint=https://{}.example"),
        ("hf://datasets/o/n/a", {"revision": FromEnvironment("OURS")}, "OURS", "{}"),
    ],
)
def test_another_server_is_another_address(url, options, variable, value, monkeypatch):
    source = Source(url, storage_options=options)
    addresses = {address_of(source)}
    for name in ("one", "two"):
        monkeypatch.setenv(variable, value.format(name))
        addresses.add(address_of(source))
    assert len(addresses) == 3


@pytest.mark.parametrize(
    ("source", "variable", "value"),
    [
        (Source("s3://b/a", storage_options={"endpoint_url": "http://e"}), "AWS_ENDPOINT_URL", "x"),
        (Source("s3://b/a", key="k"), "AWS_ENDPOINT_URL", "http://e"),
        (Source("s3://b/a"), "AWS_DEFAULT_REGION", "eu-west-1"),
        (Source("s3://b/a"), "AWS_PROFILE", "with-no-endpoint"),
        (Source("gs://b/a"), "AWS_ENDPOINT_URL", "http://e"),
        (Source("gs://b/a"), "STORAGE_EMULATOR_HOST", "default"),
        (Source("abfs://c@n.dfs.core.windows.net/a"), "AZURE_STORAGE_ACCOUNT_NAME", "other"),
        (Source("abfs://c@n.dfs.core.windows.net/a"), CONNECTION, "AccountName=n;AccountKey=k"),
    ],
)
def test_what_chooses_nothing_changes_no_address(source, variable, value, monkeypatch):
    before = address_of(source)
    monkeypatch.setenv(variable, value)
    assert address_of(source) == before


def test_an_account_is_the_same_under_any_credential_or_none(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "n")
    by_name = address_of(Source("az://c/a"))
    for text in (
        "DefaultEndpointsProtocol=https;AccountName=n;AccountKey=k==;EndpointSuffix=core.windows.net",
        "BlobEndpoint=https://n.blob.core.windows.net/;SharedAccessSignature=sv=1&sig=secret",
        "BlobEndpoint=https://n.blob.core.windows.net/?sig=secret",
    ):
        monkeypatch.setenv(CONNECTION, text)
        assert address_of(Source("az://c/a")) == by_name


AWS_CONFIG = """
[default]
endpoint_url = http://default.example
[profile plain]
region = eu-west-1
[profile own]
endpoint_url = http://general.example
services = ours
[services ours]
s3 =
  endpoint_url = http://own.example
[profile deaf]
endpoint_url = http://unheard.example
ignore_configured_endpoint_urls = true
[profile china]
region = cn-north-1
"""


@pytest.mark.parametrize("variable", [None, "AWS_ENDPOINT_URL"])
def test_profiles_choose_as_in_botocore(variable, folder, monkeypatch):
    botocore = pytest.importorskip("botocore.session")
    (folder / "config").write_text(AWS_CONFIG)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
    if variable:
        monkeypatch.setenv(variable, "http://variable.example")
    for profile in ("default", "plain", "own", "deaf", "china"):
        monkeypatch.setenv("AWS_PROFILE", profile)
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        endpoint = botocore.Session().create_client("s3", **keys).meta.endpoint_url
        expected = {"com": [], "cn": ["aws-cn"]}.get(endpoint.rpartition(".")[2], [endpoint])
        assert from_environment("s3://b/a", {}) == expected


def test_settings_that_libraries_read_on_import_count_before_it():
    program = """
import os, sys
from cachepipe.sources.servers import from_environment
print(from_environment("hf://datasets/o/n", {}), {"fsspec", "huggingface_hub"} & set(sys.modules))
os.environ["FSSPEC_S3_ENDPOINT_URL"] = "http://e.example"
print(from_environment("s3://b/a", {}))
"""
    variables = {"HF_ENDPOINT": "http://hub.example/", "FSSPEC_CONFIG_DIR": "absent"}
    said = subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables)
    assert said.decode().splitlines() == ["['http://hub.example'] set()", "['http://e.example']"]
