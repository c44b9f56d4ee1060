"""Small files that are read as one must give what each gives alone: rows, lines and errors."""

import gzip
import json
import random

import pytest

from cachepipe import CachepipeError, Pipe, Source, load
from cachepipe.engine.ops import read, read_joined, read_place
from tests.support.files import zip_of

CASES = 10
HEADERS = ["id,text", "id,text", '"id","text"', ",text", "id, text", "1,2", "id;text", "text"]
FIELDS = ["1", "20", "2.5", "", "NA", "true", "a", "é b", '"a,b"', '"a\nb"', '"say ""a"""', "a;b"]
ODD_FIELDS = ["text", ' "text" ', "id", '"open', 'shut"', "a\rb", "\0", "a,b", "007", "a\tb"]
VALUES = [{"id": 1}, {"id": 2.5, "text": "é"}, {"text": "a\nb"}, {"id": None}, {"more": {"a": [1]}}]
ODD_LINES = ["", " ", "[1]", '[{"id":1}]', '{"id":', "1}", '{"id":\r1}', '{"id":"x"}', "\ufeff{}"]
ODD_DOCUMENTS = [
    *([{"id": 1}], {"data": [{"id": 1}]}, {"turns": [{"id": 1}]}, {"id": {"0": 1, "1": 2}}),
    *({"text": "a\nb"}, {"columns": ["id"], "data": [[1], [2]]}),
]


def table(rng, header, is_odd):
    def field():
        return rng.choice(ODD_FIELDS if is_odd and rng.random() < 0.3 else FIELDS)

    number = rng.choice(["1", "-3", "", "2.5"])
    rows = [f"{field() if is_odd else number},{field()}" for _ in range(rng.randint(1, 3))]
    return [rng.choice(HEADERS) if is_odd and rng.random() < 0.3 else header, *rows]


def tabbed(rng, header, is_odd):
    lines = [line.replace(",", "\t", 1) for line in table(rng, header, is_odd)]
    return lines if is_odd else [line.replace('"', "").replace("\n", " ") for line in lines]


def objects(rng, _, is_odd):
    lines = [json.dumps(rng.choice(VALUES)) for _ in range(rng.randint(1, 3))]
    return [rng.choice(ODD_LINES) if is_odd and rng.random() < 0.5 else line for line in lines]


def semicolons(rng, header, is_odd):
    lines = [line.replace(",", ";", 1) for line in table(rng, header, is_odd)]
    return [line + rng.choice(["", ";"]) if is_odd else line for line in lines]


def document(rng, _, is_odd):
    if is_odd and rng.random() < 0.5:
        return objects(rng, _, is_odd)
    text = json.dumps(rng.choice(ODD_DOCUMENTS if is_odd else VALUES), indent=rng.choice([None, 1]))
    return (text.replace("\\n", "\n") if is_odd else text).split("\n")


def write(folder, rng, lines_of, suffix, is_parted):
    folder.mkdir()
    header, odds = rng.choice(HEADERS[:4] * 3 + HEADERS), rng.choice([0, 0.03, 0.03, 0.2])
    for number in range(70):
        is_odd = rng.random() < odds
        end = rng.choice(["\n", "\r\n", "\r"]) if is_odd else "\n"
        text = end.join(lines_of(rng, header, is_odd)) + rng.choice([end, end, "", end * 2])
        is_packed = suffix.endswith(".gz") and not (is_odd and rng.random() < 0.3)
        data = gzip.compress(text.encode()) if is_packed else text.encode()
        (part := folder / (f"part={number // 30}" if is_parted else "")).mkdir(exist_ok=True)
        (part / f"{number:03}.{suffix}").write_bytes(
            data[:-1] if is_odd and number % 4 == 0 else data
        )


def outcome(dataset):
    try:
        return list(dataset), dataset.schema, list(dataset.errors)
    except CachepipeError as error:
        return str(error), getattr(error, "__notes__", [])


def files(folder, root):
    return Pipe(Source.glob(f"{folder}/*"), root=root).download()


def loaded(folder, root):
    return load(folder, "train", root=root)


WAYS = {
    "load of CSV": (table, "csv", loaded),
    "load of CSV with semicolons": (semicolons, "csv", loaded),
    "load of CSV in partitions": (table, "csv", loaded),
    "load of TSV": (tabbed, "tsv", loaded),
    "load of JSON Lines": (objects, "jsonl", loaded),
    "load of compressed JSON Lines in partitions": (objects, "jsonl.gz", loaded),
    "load of JSON": (document, "json", loaded),
    "read_json": (
        document,
        "json",
        lambda f, root: files(f, root).read_json(with_name=True).cache("a", max_errors=100),
    ),
    "load of CSV, with bad lines left out": (
        table,
        "csv",
        lambda f, root: load(f, "train", root=root, max_errors=100),
    ),
    "read_csv": (table, "csv", lambda f, root: files(f, root).read_csv(header=True).cache("a")),
    "read_lines": (objects, "txt", lambda f, root: files(f, root).read_lines().cache("a")),
    "read_jsonl": (
        objects,
        "jsonl",
        lambda f, root: files(f, root).read_jsonl().cache("a", max_errors=100),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_files_that_are_joined_give_what_they_give_apart(way, tmp_path, monkeypatch):
    lines_of, suffix, dataset_of = WAYS[way]
    joined = []
    is_cut = read_joined.Joined.is_cut_between_files
    monkeypatch.setattr(
        read_joined.Joined, "is_cut_between_files", lambda *a: joined.append(1) or is_cut(*a)
    )
    for seed in range(CASES):
        write(
            folder := tmp_path / f"case{seed}",
            random.Random(seed),
            lines_of,
            suffix,
            "partitions" in way,
        )
        together = outcome(dataset_of(folder, tmp_path / "together"))
        read_place._surveys.clear()
        with monkeypatch.context() as patch:
            patch.setattr(read, "joiner_for", lambda *_, **__: None)
            assert together == outcome(dataset_of(folder, tmp_path / "apart")), seed
    assert len(joined) > CASES / 2


def test_a_quote_that_one_file_opens_is_not_closed_by_the_next(tmp_path):
    texts = {"a.csv": "id,text\n1,x\n", "b.csv": 'id,text\n2,"y\n', "c.csv": 'id,text\n3,z"\n'}
    (archive := tmp_path / "all.zip").write_bytes(zip_of({n: t.encode() for n, t in texts.items()}))
    with pytest.raises(CachepipeError, match=r"b\.csv, line 2: a quote opens and never closes"):
        list(Pipe([archive]).download().extract().read_csv(header=True))


def test_a_field_that_is_cut_off_gains_no_line_end(tmp_path):
    texts = {"a.csv": b"id,text\n1,x\n", "b.csv": b'id,text\n2,"cut'}
    (archive := tmp_path / "all.zip").write_bytes(zip_of(texts))
    rows = Pipe([archive]).download().extract().read_csv(header=True, strict=False)
    assert list(rows) == [{"id": "1", "text": "x"}, {"id": "2", "text": "cut"}]


def test_a_later_error_names_the_row_s_own_file_and_line(tmp_path):
    for number in range(70):
        (tmp_path / f"{number:02}.csv").write_text(f'n,text\n1,"a\nb"\n\n{number - 41},c\n')
    with pytest.raises(ZeroDivisionError) as raised:
        list(files(tmp_path, None).read_csv(header=True).map(lambda row: 1 / int(row["n"])))
    assert "line 5 of 41.csv" in str(raised.value.__notes__)


def test_batches_still_end_with_each_file(tmp_path):
    for number in range(70):
        (tmp_path / f"{number:02}.txt").write_text("a\nb\nc\n")
    lines = files(tmp_path, None).read_lines()
    sizes = lines.map(lambda batch: [len(batch)] * len(batch), batch_size=2, parallel=True)
    assert list(sizes.cache("sizes")) == [2, 2, 1] * 70


def test_an_edit_spares_the_calls_for_the_other_files_of_its_bundle(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHEPIPE_REUSE_MICROSECONDS", "1")
    for number in range(1100):
        (tmp_path / f"{number:04}.txt").write_text("same\n")

    def draws():
        lines = files(tmp_path, None).read_lines()
        return list(lines.map(lambda _: random.SystemRandom().random(), parallel=1).cache("draws"))

    before = draws()
    (tmp_path / "0500.txt").unlink()
    assert len(set(before)) == 1100
    assert draws() == before[:500] + before[501:]
