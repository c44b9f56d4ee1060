"""Which files `load` reads for which split, and what it caches them as."""

import gzip
import json
import shutil
from pathlib import Path

import fsspec
import pytest

from cachepipe import CachepipeError, Pipe, Source, load, warm
from cachepipe.cli import main
from cachepipe.config.places import names
from cachepipe.config.places.contents import Contents
from cachepipe.config.places.layout import layout_of, paths_of
from cachepipe.pipe.dataset import cached_of
from tests.config.test_places import card, files_of, in_empty_folder, make  # noqa: F401
from tests.support.files import snapshot


def splits_of(paths, **facts):
    contents = Contents("./corpus", paths, **facts)
    layout = layout_of(contents, None, None)
    return {split: " ".join(paths_of(contents, layout, split)) for split in layout.splits}


def name_of(dataset):
    return cached_of(dataset).name


@pytest.mark.parametrize(
    ("expected", "passed_over"),
    [
        ({"train": "a.csv more/b.csv contest.csv"}, "requirements.txt logo.png a.csv.gz"),
        ({"train": "Train.csv", "test": "TEST.csv"}, "sample_submission.csv about.txt plot.png"),
        ({"train": "myTrain1.csv", "validation": "dev2.csv", "test": "testset.csv"}, ""),
        ({"train": "train.csv", "test": "test.csv", "eval": "eval.csv"}, "gender_submission.csv"),
        ({"train": "train/driving_test.csv", "test": "d/my-testing/x/a.csv"}, ""),
        ({"train": "split=Train/a.csv", "hard": "split=hard/test.csv"}, "_SUCCESS"),
        ({"train": "set=train/a.csv", "test": "set=test/a.csv"}, ""),
        ({"train": "env=dev/a.csv env=prod/a.csv"}, "_temporary/0/env=dev/a.csv ~$a.csv"),
        ({"dev": "data/dev-00000-of-00001.csv", "sft": "data/sft-00001-of-00001-ab.csv"}, ""),
        ({"train": "part-0.jsonl part-1.jsonl.1"}, "stats.json summary.csv part-0.jsonl.crc"),
        ({"train": "1.json 2.json"}, "manifest.json"),
        ({"train": "letters.txt notes.txt"}, "checksums.txt"),
        ({"train": "train_article.txt train_summary.txt"}, "vocab.txt"),
        ({"train": "part-00000-ab-c000.parquet part-00002-ab-c000.parquet"}, "_common_metadata"),
        ({"train": "000.tar 001.tar"}, "000.parquet 000_stats.json 000.idx"),
        ({"train": "test_tube/0.png cat/test_1.png"}, "classes.txt Thumbs.db"),
        ({"train": "Train/train/0.png Train/car/0.png", "test": "Test/train/0.png"}, ""),
        ({"train": "train2017/0.png", "validation": "val2017/0.png"}, ""),
        ({"train": "a/train_0.wav", "test": "a/test_0.wav"}, ""),
    ],
)
def test_each_file_of_data_is_in_one_split(expected, passed_over):
    assert splits_of(" ".join([*expected.values(), passed_over]).split()) == expected


@pytest.mark.parametrize(
    ("paths", "said"),
    [
        ("baking.csv driving_test.csv", "name none: baking.csv"),
        ("train.csv test.csv train_test.csv", "two splits: train_test.csv"),
        ("training_data/train.csv training_data/test.csv", "two splits: training_data/test.csv"),
        ("xtrain.csv xtest.csv", "xtrain.csv, xtest.csv"),
        ("car/0.png train/0.png", "name none: car/0.png"),
        ("train.csv more.jsonl", "2 formats"),
        ("0.png 0.txt 1.png 1.txt", "2 formats"),
        ("a.jsonl report.json", "report.json beside JSON Lines"),
        ("a-00000-of-00003.csv a-00002-of-00003.csv", "lacks a-00001-of-00003.csv"),
        ("a-1-of-3.csv a-3-of-3.csv", "lacks a-2-of-3.csv"),
        ("shard-000.tar shard-002.tar", "lacks shard-001.tar"),
        ("a-0-of-1.csv a-0-of-2.csv a-1-of-2.csv", "more than one export"),
        (f"a-0-of-1-{'a' * 16}.csv a-0-of-1-{'b' * 16}.csv", "more than one export"),
        ("a.parquet _delta_log/0.json", "Delta table.*DeltaTable"),
        ("data/a.parquet metadata/v1.metadata.json", "Iceberg table.*pyiceberg"),
        ("corpus.tar.gz", "other archives"),
    ],
)
def test_names_that_leave_a_doubt_are_refused_and_listed(paths, said):
    with pytest.raises(CachepipeError, match=said):
        splits_of(paths.split())


def test_the_ways_round_a_doubt_work():
    paths = ["baking.jsonl", "driving_test.jsonl"]
    make(paths)
    with pytest.raises(CachepipeError, match=r"load\(\['./corpus'\]\)"):
        load("./corpus")
    assert files_of(["./corpus"]) == files_of("./corpus/{baking,driving_test}.jsonl") == paths


def test_a_pattern_or_a_list_may_take_some_shards_and_a_fault_stays_in_its_split():
    paths = ["train-0-of-3.jsonl", "train-1-of-3.jsonl"]
    make([*paths, "test-0-of-1.jsonl"])
    for place in ("./corpus", "./corpus/train-*-of-3.jsonl"):
        with pytest.raises(CachepipeError, match="lacks train-2-of-3"):
            load(place, "train")
    assert files_of("./corpus", "test") == ["test-0-of-1.jsonl"]
    assert files_of("./corpus/train-[01]*") == files_of([f"corpus/{p}" for p in paths]) == paths


def test_a_pattern_or_a_folder_inside_a_delta_table_is_refused_too():
    make(["lang=en/a.jsonl", "_delta_log/0.json"])
    for place in ("./corpus/lang=en", "./corpus/*/*.jsonl"):
        with pytest.raises(CachepipeError, match="Delta"):
            load(place)


def test_a_list_is_exactly_its_files_in_its_order(server):
    paths = ["test.jsonl", "b/stats.json", "train.jsonl", "_temporary/a.jsonl"]
    make(paths)
    assert files_of([Path("corpus", path) for path in paths]) == paths
    server.add("a.jsonl.gz", gzip.compress(b'{"file": "served"}'))
    mixed = (f"{server.url}/a.jsonl.gz", "corpus/test.jsonl")
    assert files_of(mixed, "train") == ["served", "test.jsonl"]
    for wrong, said in [
        ([], "empty"),
        (["corpus/test.jsonl", "./corpus/test.jsonl"], "twice"),
        (["corpus/test.jsonl", "corpus/gone.jsonl"], "gone.jsonl"),
    ]:
        with pytest.raises(ValueError, match=said):
            load(wrong)


def test_hidden_copies_in_a_bucket_are_matched_only_by_name(tmp_path):
    folder = f"memory://{tmp_path.name}"
    for name in ("a.txt", ".b.txt", ".old/a.txt"):
        fsspec.filesystem("memory").pipe(f"{folder}/{name}", name.encode())

    def lines(pattern):
        return list(Pipe(Source.glob(f"{folder}/{pattern}")).download().read_lines())

    assert lines("**/*.txt") == list(load(folder)) == ["a.txt"]
    assert (lines(".*.txt"), lines(".o*/*")) == ([".b.txt"], [".old/a.txt"])


def test_a_card_has_merge_keys_a_file_of_its_own_and_the_field_of_its_records(tmp_path):
    make({"a.json": json.dumps({"rows": [{"file": "a"}]}), "b.json": "{}"})
    card("- {config_name: stale, data_files: b.json}")
    configs = "- &a {config_name: a, data_files: a.json, field: rows}\n- {<<: *a, config_name: b}"
    make({".huggingface.yaml": f"configs:\n{configs}"})
    fsspec.filesystem("memory").put("corpus/", f"/{tmp_path.name}", recursive=True)
    assert files_of("./corpus", subset="b") == files_of("./corpus/a.json", field="rows") == ["a"]
    assert files_of(f"memory://{tmp_path.name}", subset="b") == ["a"]


@pytest.mark.parametrize(
    ("stated", "text"),
    [
        ({"names": ["n", "w"], "usecols": ["n"]}, "1,x\n2,y\n"),
        ({"names": ["n", "w"], "header": 0}, "\none,two\n1,x\n"),
        ({"header": 1, "sep": ";"}, "Title\n\nn;w\n1;x\n"),
        ({"skip_blank_lines": False, "keep_default_na": False}, "w\nx\n\ny\n"),
        ({"na_values": ["?"]}, "n,w\n1,x\n2,?\n"),
    ],
)
def test_a_cards_options_mean_what_they_do_to_pandas(stated, text):
    pd = pytest.importorskip("pandas")
    make({"a.csv": text})
    card(f"- {json.dumps({'config_name': 'default', 'data_files': 'a.csv', **stated})}")
    frame = pd.read_csv("corpus/a.csv", **stated)
    assert list(load("./corpus")) == frame.astype(object).where(frame.notna(), None).to_dict(
        "records"
    )


@pytest.mark.parametrize("count", [1, 20_000])
@pytest.mark.parametrize(
    ("name", "head", "text"),
    [
        ("a.csv", "code,mood\n", "12,good\n13,0\n"),
        ("a.jsonl", "", '{"code": "12", "mood": "good"}\n{"code": "13", "mood": 0}\n'),
    ],
)
def test_a_cards_features_give_types_and_labels(name, head, text, count):
    mood = "{name: mood, dtype: {class_label: {names: {'0': bad, '1': good}}}}"
    header = f"dataset_info:\n  features: [{{name: code, dtype: string}}, {mood}]"
    make({name: head + text * count, "README.md": f"---\n{header}\n---\n"})
    rows = load("./corpus")
    assert list(rows) == [{"code": "12", "mood": 1}, {"code": "13", "mood": 0}] * count
    assert rows.label_names("mood") == ["bad", "good"]
    make({name: head + text.replace("good", "fair")})
    with pytest.raises(CachepipeError, match="'fair', which is not among"):
        len(load("./corpus"))


def test_a_column_has_one_type_in_all_splits(server):
    files = {"train.csv": "zip\n007\n", "test.csv": "zip\n120\n"}
    make(files)
    assert load("./corpus", "test")[0] == {"zip": "120"}
    for name, text in files.items():
        server.add(name, text.encode())
    place = f"{server.url}/{{train,test}}.csv"
    assert load(place, "test")[0] == {"zip": 120}
    assert {request.path for request in server.requests} == {"/test.csv"}
    warm(*load(place, ("train", "test")))
    assert load(place, ("test", "train"))[0][0] == {"zip": "120"}
    assert load(place, "train").is_warm()


def test_places_that_end_alike_and_subsets_keep_their_own_names_and_builds(root):
    for language in ("en", "de"):
        make({"a.jsonl": json.dumps({"file": language})}, f"{language}/data")
    make(["a.jsonl", "b.jsonl"])
    card(
        "- {config_name: a, data_files: a.jsonl, default: true}\n- {config_name: b, data_files: b*}"
    )

    def everything():
        lists = load(["./corpus"]), load("./corpus/b*")
        return (
            load("./en/data"),
            load("./de/data"),
            load("./corpus"),
            load("./corpus", subset="b"),
            *lists,
        )

    called = ["data", "de-data", "corpus", "corpus/b", "corpus-list", "b*"]
    assert list(map(name_of, everything())) == [f"{name}/train" for name in called]
    warm(*everything())
    with pytest.raises(SystemExit, match="0"):
        main(["prune", "--superseded"])
    names._promised.clear()  # as in a new process, which asks in another order
    before = snapshot(root)
    assert files_of("./de/data") == ["de"] and all(each.is_warm() for each in everything())
    assert snapshot(root) == before
    shutil.move("en", "english")
    assert load("./english/data").is_warm()
