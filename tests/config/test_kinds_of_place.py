"""Partitions, media and WebDataset tars, held to pyarrow and `datasets`."""

import io
import json
import pickle
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset as pads
import pyarrow.parquet as pq
import pytest

from cachepipe import CachepipeError, Pipe, Source, load, warm
from tests.config.test_places import in_empty_folder, make  # noqa: F401
from tests.support.files import entries, tar_of

TABLE = pa.table(
    {
        "n": range(6),
        "lang": ["de", "de", "en/GB", "en/GB", "é =", None],
        "year": [2020, 2021, 2020, None, 2021, 2021],
    }
)


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


def pictures(*paths):
    make({path: path.encode() for path in paths})


def in_bucket(tmp_path):
    fsspec.filesystem("memory").put("corpus/", f"/{tmp_path.name}", recursive=True)
    return f"memory://{tmp_path.name}"


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    def load_dataset(split):
        found = datasets.load_dataset("./corpus", split=split, cache_dir=str(tmp_path / "theirs"))
        is_media = "image" in found.features
        return found.cast_column("image", datasets.Image(decode=False)) if is_media else found

    return load_dataset


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_partitions_are_columns_as_for_pyarrow(format, tmp_path):
    parts = {"partitioning": ["lang", "year"], "partitioning_flavor": "hive"}
    pads.write_dataset(TABLE, "corpus", format=format, **parts)
    expected = by_n(
        pads.dataset("corpus", format=format, partitioning="hive").to_table().to_pylist()
    )
    assert (
        by_n(load("./corpus")) == by_n(load(in_bucket(tmp_path))) == expected == TABLE.to_pylist()
    )
    assert load("./corpus/lang=de").columns == ("n", "year")
    assert by_n(load("./corpus", columns={"year": "string?", "n": "int"}))[0] == {
        "year": "2020",
        "n": 0,
    }


def test_partitions_as_spark_writes_json_and_text():
    job = "part-00003-5f1c-c000"
    make({f"zip=007/{job}.json": '{"n": 1}', f"zip=120/{job}.json": '{"n": 1}', "_SUCCESS": ""})
    make({f"zip=007/.{job}.json.crc": "x", f"_temporary/0/zip=9/{job}.json": '{"n": 2}'})
    assert list(load("./corpus")) == [{"n": 1, "zip": "007"}, {"n": 1, "zip": "120"}]
    make({f"ok=true/{job}.txt": "a\n\n", f"ok=false/{job}.txt": "b\n"}, "lines")
    expected = [{"text": "b", "ok": False}, {"text": "a", "ok": True}]
    assert list(load("./lines", blank_lines="skip")) == expected


def test_a_renamed_partition_is_other_rows_and_needs_no_second_download(server, root):
    make({"a=1/x.jsonl": '{"n": 1}'})
    assert list(load("./corpus")) == [{"n": 1, "a": 1}]
    Path("corpus/a=1").rename("corpus/a=2")
    assert list(load("./corpus")) == [{"n": 1, "a": 2}]
    for value in "12":
        server.add(f"a={value}/x.jsonl", b'{"n": %s}' % value.encode())
    place = f"{server.url}/a={{1,2}}/x.jsonl"
    list(Pipe(Source.expand(place)).download())
    server.requests.clear()
    assert list(load(place)) == [{"n": 1, "a": 1}, {"n": 2, "a": 2}]
    assert (server.requests, len(entries(root, "downloads"))) == ([], 2)


@pytest.mark.parametrize("keep", ["all", "rows"])
def test_classes_are_numbered_alike_in_all_splits(tmp_path, keep):
    pictures("Train/dog/0.png", "Train/owl/0.JPG", "val/cat/0.png", "val/owl/1.png", "test/0.png")
    make({"classes.txt": "cat\ndog\nowl\n", "Train/dog/Thumbs.db": "x"})
    for place in ("./corpus", in_bucket(tmp_path)):
        splits = pickle.loads(pickle.dumps(load(place, ("train", "validation", "test"))))
        warm(*splits, keep=keep)
        assert [split.take(slice(9))["image"][0]["path"] for split in splits] == [
            "Train/dog/0.png",
            "val/cat/0.png",
            "test/0.png",
        ]
        assert splits[0][1] == {
            "image": {"bytes": b"Train/owl/0.JPG", "path": "Train/owl/0.JPG"},
            "label": 2,
        }
        assert [[row["label"] for row in split] for split in splits] == [[1, 2], [0, 2], [None]]
        assert all(split.label_names("label") == ["cat", "dog", "owl"] for split in splits)


def test_many_files_keep_their_folders_and_a_moved_one_changes_class():
    make({f"{'ab'[n % 2]}/{n // 2:02}.wav": b"same" for n in range(80)})
    assert load("./corpus").to_numpy("label").tolist() == [0] * 40 + [1] * 40
    Path("corpus/a/39.wav").rename("corpus/b/0.wav")
    sounds = load("./corpus")
    assert sounds.to_numpy("label").tolist() == [0] * 39 + [1] * 41
    assert sounds[39]["audio"] == {"bytes": b"same", "path": "b/0.wav"}


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ("a.mp4 b.mp4", None),
        ("train/clips/a.mp4", None),
        ("pets/cat/a.mp4 plants/fern/a.mp4", ["cat", "fern"]),
        ("cat/clips/a.mp4 dog/clips/a.mp4", ["cat", "dog"]),
        ("a/1/a.mp4 a/2/a.mp4 b/1/a.mp4", ["a/1", "a/2", "b/1"]),
        ("car/a.mp4 train/a.mp4", ["car", "train"]),
    ],
)
def test_the_level_that_tells_folders_apart_is_the_label(paths, names):
    pictures(*paths.split())
    clips = load(["./corpus"])
    assert clips.columns == (("video", "label") if names else ("video",))
    assert not names or clips.label_names("label") == names


@pytest.mark.parametrize(
    ("train", "test", "labels"),
    [
        ("seg_train/seg_train/a seg_train/seg_train/b", "seg_test/seg_test/b", [1]),
        ("train/2020/a train/2020/b", "test/2021/a test/2021/b", [0, 1]),
        ("train/a/images train/b/images", "test/images", [None]),
        ("train/a train/b", "test/test", [None]),
    ],
)
def test_what_lies_between_a_split_and_its_classes_is_no_class(train, test, labels):
    pictures(*(f"{folder}/0.png" for folder in f"{train} {test}".split()))
    held_out = load("./corpus", "test")
    assert held_out.label_names("label") == ["a", "b"]
    assert [row["label"] for row in held_out] == labels


def test_a_card_orders_the_classes():
    pictures("cat/0.png", "dog/0.png")
    label = "{name: label, dtype: {class_label: {names: [dog, owl, cat]}}}"
    make({"README.md": f"---\ndataset_info:\n  features: [{label}]\n---\n"})
    assert load("./corpus").to_numpy("label").tolist() == [2, 0]
    pictures("elk/0.png")
    with pytest.raises(CachepipeError, match="elk is not among"):
        load("./corpus")


def png(shade):
    image = pytest.importorskip("PIL.Image").new("L", (2, 2), shade)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def with_bytes(dataset):
    def read(image):
        return image["bytes"] or Path(image["path"]).read_bytes()

    return [{**row, "image": read(row["image"])} for row in dataset]


def test_an_image_folder_is_what_datasets_makes_of_it(theirs):
    import datasets

    paths = ["train/dog/0.png", "train/cat/1.png", "train/cat/0.png", "test/dog/0.png"]
    make({path: png(shade) for shade, path in enumerate(paths)})
    for split in ("train", "test"):
        ours, other = load("./corpus", split), theirs(split)
        assert with_bytes(ours) == with_bytes(other)
        assert ours.label_names("label") == other.features["label"].names
    converted = datasets.Dataset(ours.to_arrow()).cast_column("image", datasets.Image())
    assert converted[0]["image"].getpixel((0, 0)) == 3
    assert converted.features["label"] == other.features["label"]


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_a_metadata_file_gives_the_columns_as_for_datasets(theirs, ending):
    make({"train/cat/0.png": png(0), "train/dog/0.png": png(1)})
    rows = [
        {"file_name": "dog/0.png", "text": "A dog", "stars": 4},
        {"file_name": "cat/0.png", "text": "A cat", "stars": 5},
        {"file_name": "dog/0.png", "text": "A hound", "stars": 3},
    ]
    path = Path(f"corpus/train/metadata.{ending}")
    if ending == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif ending == "csv":
        lines = [rows[0].keys(), *(map(str, row.values()) for row in rows)]
        path.write_text("".join(",".join(line) + "\n" for line in lines))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    assert with_bytes(load("./corpus")) == with_bytes(theirs("train"))


def test_one_metadata_file_serves_all_splits_and_must_match_the_files(tmp_path):
    pictures("train/a.png", "test/b.png")
    table = "file_name,zip\r\ntrain\\a.png,007\r\n./test/b.png,120\r\n"
    make({"metadata.csv": table})
    expected = [{"image": {"bytes": b"test/b.png", "path": "test/b.png"}, "zip": "120"}]
    assert list(load("./corpus", "test")) == list(load(in_bucket(tmp_path), "test")) == expected
    for text, said in [
        (table + "test/c.png,1\n", "names the file test/c.png"),
        (table.replace("./test/b", "train/a"), "is test/b.png"),
        ("name,zip\nb.png,1\n", "no text under `file_name`"),
    ]:
        make({"metadata.csv": text})
        with pytest.raises(CachepipeError, match=said):
            len(load("./corpus", "test"))
    assert load("./corpus/*/*.png", "test").columns == ("image",)


def test_tars_are_webdataset_shards():
    for name in ("train-000", "train-001", "test-000"):
        make({f"{name}.tar": tar_of({f"{name}.jpg": b"picture", f"{name}.cls": b"7"})})
    groups = list(Pipe(Source.glob("corpus/train-*")).download().extract().group())
    assert list(load("./corpus", "train")) == list(load("./corpus/train-*.tar")) == groups
    assert list(load("./corpus", "test")) == [
        {"__key__": "test-000", "cls": b"7", "jpg": b"picture"}
    ]
    with pytest.raises(CachepipeError, match="takes no options"):
        load("./corpus", "test", delimiter=";")


def test_shards_and_a_card_that_datasets_wrote(theirs):
    import datasets
    import yaml

    features = datasets.Features(
        zip=datasets.Value("string"), mood=datasets.ClassLabel(names=["no", "yes"])
    )
    written = datasets.Dataset.from_dict({"zip": ["12", "13", "14"], "mood": [1, 0, 1]}, features)
    Path("corpus/data").mkdir(parents=True)
    for n in range(2):
        written.shard(2, n).to_csv(f"corpus/data/sft-{n:05}-of-00002.csv")
    header = yaml.safe_dump({"dataset_info": {"features": features._to_yaml_list()}})
    make({"README.md": f"---\n{header}---\n"})
    ours = load("./corpus", "sft")
    assert list(ours) == list(theirs("sft")) == list(written)
    assert ours.label_names("mood") == ["no", "yes"]
