"""`sources=`: another place for the pinned bytes, or other data."""

import hashlib
import shutil
import warnings

import pytest

from cachepipe import CachepipeError, Source, datasets
from cachepipe.datasets.classification import _archived
from scripts.make_samples import DATASETS, gz, tgz, zipped

SAMPLES = DATASETS / "samples"
MEMBERS = {"pets_csv/train.csv": b'"1","cat"\n"2","dog"\n', "pets_csv/test.csv": b'"1","eel"\n'}
PACKINGS = {"pets_csv.tgz": tgz(MEMBERS), "pets_csv.tar.gz": tgz({"readme.txt": b"", **MEMBERS})}


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def other_data(folder, name, data):
    (folder / "given").write_bytes(data)
    return {name: Source(str(folder / "given"), digest=sha256(data))}


@pytest.fixture
def pets(monkeypatch):
    """A dataset that is packed in two ways, and whose test split is miscounted."""
    monkeypatch.setenv("CACHEPIPE_OFFLINE", "1")
    original = ("id", sha256(PACKINGS["pets_csv.tar.gz"]))
    repacked = sha256(PACKINGS["pets_csv.tgz"])
    return _archived("Pets", "Pets", (2, 70), "pets_csv", drive=original, bucket=repacked)


@pytest.mark.parametrize("key", PACKINGS)
@pytest.mark.parametrize("packing", PACKINGS)
def test_a_place_for_either_packing_warms_the_catalogs_entry(pets, key, packing, tmp_path):
    (tmp_path / "given").write_bytes(PACKINGS[packing])
    given = pets(tmp_path / "cache", "train", sources={key: tmp_path / "given"})
    assert list(given) == [(1, "cat"), (2, "dog")]
    assert pets(tmp_path / "cache", "train").is_warm()


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_file_left_by_torchtext_is_used(pets, packing, tmp_path):
    (tmp_path / "datasets" / "Pets").mkdir(parents=True)
    (tmp_path / "datasets" / "Pets" / packing).write_bytes(PACKINGS[packing])
    assert len(pets(tmp_path, "train")) == 2


def test_a_place_is_held_to_the_pin(pets, tmp_path):
    (tmp_path / "given").write_bytes(tgz({**MEMBERS, "extra": b""}))
    with pytest.raises(CachepipeError, match=sha256(PACKINGS["pets_csv.tgz"])[7:19]):
        len(pets(tmp_path / "cache", "train", sources={"pets_csv.tgz": tmp_path / "given"}))


def test_a_miscount_on_pinned_bytes_warns_with_both_numbers(pets, tmp_path):
    (tmp_path / "given").write_bytes(PACKINGS["pets_csv.tgz"])
    with pytest.warns(Warning, match=r"(?=.*\b70\b).*\b1\b"):
        assert len(pets(tmp_path, "test", sources={"pets_csv.tgz": tmp_path / "given"})) == 1


def test_other_data_is_cached_apart_and_not_counted(pets, tmp_path):
    sources = other_data(tmp_path, "pets_csv.tgz", tgz({"pets_csv/test.csv": b"3,owl\n"}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert list(pets(tmp_path, "test", sources=sources)) == [(3, "owl")]
    assert not pets(tmp_path, "test").is_warm()


def test_a_sample_never_stands_in_for_real_data(tmp_path):
    assert len(datasets.AG_NEWS(tmp_path, "test", sample=True)) == 8
    assert not datasets.AG_NEWS(tmp_path, "test").is_warm()


def test_an_unpinned_dataset_takes_any_file(tmp_path):
    shutil.copy(SAMPLES / "CC100" / "en.txt.xz", tmp_path / "mine")
    rows = datasets.CC100(tmp_path, "yo", sources={"yo.txt.xz": tmp_path / "mine"})
    assert list(rows) == [("yo", text) for _, text in datasets.CC100(tmp_path, sample=True)]


@pytest.mark.parametrize(
    ("name", "file", "data", "message"),
    [
        ("DBpedia", "dbpedia_csv.tgz", tgz({"train.csv": b"1,a\n"}), "dbpedia_csv/train.csv"),
        ("MRPC", "msr_paraphrase_train.txt", b"head\n1,2,3,a,b\n", "train.txt: expected int"),
        ("RTE", "RTE.zip", zipped({"RTE/train.tsv": b"h\n0\ta\tb\tyes\n"}), "not_entailment"),
        ("SQuAD1", "train-v1.1.json", b'{"data": [{}]}', "train-v1.1.json.*paragraphs"),
        ("CoNLL2000Chunking", "train.txt.gz", gz(b"a B C\nb D\n"), "train.txt, line 2"),
    ],
    ids=range(5),
)
def test_other_data_in_another_layout_is_an_error(name, file, data, message, tmp_path):
    dataset = getattr(datasets, name)(tmp_path, "train", sources=other_data(tmp_path, file, data))
    with pytest.raises(CachepipeError, match=message):
        len(dataset)
