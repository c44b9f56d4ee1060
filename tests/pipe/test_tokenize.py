"""`tokenize` gives the tokenizer's own ids, under tokenizers 0.x and 1.x."""

import collections
import itertools
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from tokenizers import Tokenizer, models

import cachepipe
from cachepipe import CachepipeError, Dataset, Pipe
from cachepipe.engine.ops import tokenize as tokenize_op
from cachepipe.engine.ops import words
from cachepipe.keys import key_of
from tests.support.tokenizers import IS_1_X, KINDS, awkward_texts, make_tokenizer, own_ids

before_1_0 = pytest.mark.skipif(IS_1_X, reason="it needs tokenizers 0.x")
TEXTS = awkward_texts(2000)
FEW = ["the rain <s> it's 2024", "", "a b ab aab, a b"]


@pytest.fixture(scope="module")
def tok():
    return make_tokenizer()


def ids_of(tokenizer, texts, **options):
    return [row["input_ids"] for row in Pipe(texts).tokenize(tokenizer, **options)]


def key_with(tokenizer, *column, **options):
    return key_of(Pipe(FEW).tokenize(tokenizer, *column, **options))


def leave_set(tokenizer, length, side="right", pads=True):
    if IS_1_X:
        tokenizer.truncation = tokenizers.Truncation(length, direction=side)
        tokenizer.padding = tokenizers.Padding(length=length) if pads else None
    else:
        tokenizer.enable_truncation(length, direction=side)
        tokenizer.enable_padding(length=length) if pads else tokenizer.no_padding()
    return tokenizer


def wrapped(kind="gpt2", base=None, **options):
    base = base or pytest.importorskip("transformers").PreTrainedTokenizerFast
    return base(tokenizer_object=make_tokenizer(kind), pad_token="</s>", **options)


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_ids_are_the_tokenizers_own(kind, special):
    tokenizer = make_tokenizer(kind, normalizes_added=special and kind in ("qwen", "unigram"))
    expected = own_ids(tokenizer, TEXTS, add_special_tokens=special)
    before = tokenizer.to_str()
    assert ids_of(tokenizer, TEXTS, add_special_tokens=special) == expected
    assert tokenizer.to_str() == before


def test_an_added_token_is_found_in_normalized_text():
    tokenizer = make_tokenizer("bert", normalizes_added=True)
    assert ids_of(tokenizer, TEXTS) == own_ids(tokenizer, TEXTS)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["gpt2", "bert", "unigram"])
def test_max_length_truncates_as_the_tokenizer_does(kind, side):
    tokenizer, texts = make_tokenizer(kind), TEXTS[:200]
    for special in True, False:
        expected = own_ids(leave_set(tokenizer, 6, side, False), texts, add_special_tokens=special)
        leave_set(tokenizer, 3, side, False)
        assert ids_of(tokenizer, texts, max_length=6, add_special_tokens=special) == expected
    with pytest.raises(ValueError, match="no room for the 2 special tokens"):
        ids_of(tokenizer, texts, max_length=1)


@pytest.mark.parametrize(
    "padding",
    [None, {}, {"length": 9, "pad_id": 70_000}, {"pad_to_multiple_of": 4, "direction": "left"}],
    ids=str,
)
@pytest.mark.parametrize("kind", ["gpt2", "unigram"])
def test_its_own_truncation_and_padding_hold_for_each_text_alone(kind, padding):
    tokenizer, texts = make_tokenizer(kind), TEXTS[:200]
    for length, side in (7, "left"), (7, "right"), (2, "right"):
        leave_set(tokenizer, length, side, False)
        if padding is not None and IS_1_X:
            tokenizer.padding = tokenizers.Padding(**padding)
        elif padding is not None:
            tokenizer.enable_padding(**padding)
        before = tokenizer.to_str()
        assert ids_of(tokenizer, texts) == own_ids(tokenizer, texts)
        assert tokenizer.to_str() == before


def test_long_texts_and_many_words(tok, monkeypatch):
    monkeypatch.setattr(tokenize_op, "_CHARACTERS_AT_ONCE", 5000)
    monkeypatch.setattr(words, "_MOST_WORDS", 50)
    texts = [*TEXTS[:300], "".join(TEXTS), "it's the rain. " * 30_000, *TEXTS[:300]]
    rows = Pipe(Dataset.from_arrays(text=texts)).tokenize(tok)
    assert [row["input_ids"] for row in rows] == own_ids(tok, texts)


@before_1_0
@pytest.mark.parametrize("kind", ["gpt2", "digits", "qwen", "llama3", "bert"])
def test_a_word_is_encoded_once(kind, monkeypatch):
    seen, encoded = [], words._ByWords._encoded
    monkeypatch.setattr(words._ByWords, "_encoded", lambda s, w: seen.append(w) or encoded(s, w))
    ids_of(make_tokenizer(kind), ["the rain, the rain\ncafé café"] * 50)
    assert b"|".join(seen).decode() == "the| rain|,| the|\ncafé| café"


def test_pieces_that_tie_are_chosen_alike():
    rng = random.Random(3)
    pieces = ["?", *(letter * n for letter in "abcdefgh" for n in (1, 2))]
    scored = [(piece, float(np.float32(-9 - rng.random()))) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram(scored, 0, False))
    texts = ["".join(rng.choice("abcdefgh") * 3 for _ in range(9)) for _ in range(300)]
    assert ids_of(tokenizer, texts) == own_ids(tokenizer, texts)


@pytest.mark.skipif(not IS_1_X, reason="it needs tokenizers 1.x")
def test_a_compiled_tokenizer_and_the_limit_on_threads(tok):
    expected = own_ids(tok, FEW)
    tokenizers.set_max_threads(3)
    try:
        assert ids_of(tok.compile(), FEW) == expected
        assert tokenizers.get_max_threads() == 3
    finally:
        tokenizers.set_max_threads(None)
    assert key_with(tok.compile()) == key_with(tok)


@before_1_0
def test_settings_that_the_json_lacks():
    tokenizer, plain = make_tokenizer(), key_with(make_tokenizer())
    tokenizer.encode_special_tokens = True
    assert ids_of(tokenizer, TEXTS[:300]) == own_ids(tokenizer, TEXTS[:300])
    assert key_with(tokenizer) != plain


@before_1_0
def test_a_normalizer_that_was_set_after_the_added_tokens():
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["Oslo"])
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    expected = own_ids(tokenizer, ["Oslo"])
    if expected == own_ids(Tokenizer.from_str(tokenizer.to_str()), ["Oslo"]):
        assert ids_of(tokenizer, ["Oslo"]) == expected
    else:  # older releases go on looking for the token as it was normalized before
        with pytest.raises(CachepipeError, match=r"cannot copy.*normalizer"):
            ids_of(tokenizer, ["Oslo"])


@pytest.mark.parametrize(
    "options", [{}, {"split_special_tokens": True}, {"truncation_side": "left"}], ids=str
)
@pytest.mark.parametrize("kind", ["gpt2", "bert", "unigram"])
def test_a_transformers_tokenizer(kind, options):
    tokenizer, texts = wrapped(kind, model_max_length=4, **options), TEXTS[:300]
    key = key_with(tokenizer)
    whole = tokenizer(texts)["input_ids"]
    cut = tokenizer(texts, truncation=True, max_length=6)["input_ids"]
    tokenizer(FEW, padding=True, truncation=True, split_special_tokens=not options)
    before = tokenizer.backend_tokenizer.to_str()
    assert ids_of(tokenizer, texts) == whole
    assert ids_of(tokenizer, texts, max_length=6) == cut
    assert key_with(tokenizer) == key
    assert tokenizer.backend_tokenizer.to_str() == before


@pytest.mark.usefixtures("eager_workers")
def test_a_tokenizer_that_works_in_python_is_called():
    transformers = pytest.importorskip("transformers")

    class Shouting(transformers.PreTrainedTokenizerFast):
        def __call__(self, text, **options):
            return super().__call__(text.upper(), **options)

    for tokenizer, jobs in (wrapped(base=Shouting), 2), (transformers.ByT5Tokenizer(), 1):
        key = key_with(tokenizer)
        cut = [tokenizer(text, truncation=True, max_length=6)["input_ids"] for text in FEW]
        rows = Pipe([{"text": text} for text in FEW]).tokenize(tokenizer, max_length=6)
        cachepipe.warm(rows := rows.cache("ids"), jobs=jobs)
        assert [row["input_ids"] for row in rows] == cut
        assert key_with(tokenizer) == key != key_with(wrapped())
        tokenizer.add_tokens(["aab"])
        assert key_with(tokenizer) != key


def test_the_source_language_of_a_translation_model():
    tokenizer = pytest.importorskip("transformers").NllbTokenizer(tgt_lang="deu_Latn")
    pipes, expected = [], []
    for language in "eng_Latn", "fra_Latn":
        tokenizer.src_lang = language
        expected.append([{"input_ids": tokenizer("")["input_ids"]}])
        tokenizer.set_tgt_lang_special_tokens("deu_Latn")
        pipes.append(Pipe([""]).tokenize(tokenizer))
    assert list(map(list, pipes)) == expected
    assert expected[0] != expected[1]


def test_the_key_is_the_tokenizers_content(tok):
    changed = make_tokenizer()
    pipe = Pipe(FEW).tokenize(changed)
    changed.add_tokens(["aab"])
    assert key_of(pipe) == key_with(tok)
    assert [row["input_ids"] for row in pickle.loads(pickle.dumps(pipe))] == own_ids(tok, FEW)
    keys = [key_with(each) for each in (tok, changed, make_tokenizer("digits"))]
    keys += [key_with(tok, "other"), key_with(tok, into="ids"), key_with(tok, max_length=4)]
    keys += [key_with(tok, add_special_tokens=False)]
    keys += [key_with(leave_set(make_tokenizer(), 9, "left", False), max_length=4)]
    settings = itertools.product((3, 9), ("left", "right"), (True, False))
    keys += [key_with(leave_set(make_tokenizer(), *each)) for each in settings]
    assert len(set(keys)) == len(keys)


def test_another_process_has_a_hit_that_loads_no_engine(tok, tmp_path):
    tok.save(path := str(tmp_path / "tokenizer.json"))
    program = f"""
import sys
sys.path[:] = {sys.path!r}
import cachepipe
assert "tokenizers" not in sys.modules
import tokenizers
ids = cachepipe.Pipe({FEW!r}).tokenize(tokenizers.Tokenizer.from_file({path!r})).cache("ids")
assert len(ids) == 3 and "cachepipe.engine" not in sys.modules
"""
    len(Pipe(FEW).tokenize(tok).cache("ids"))
    subprocess.run(
        [sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONHASHSEED": "7"}
    )


@pytest.mark.usefixtures("eager_workers")
def test_workers_give_the_same_ids(tok):
    ids = Pipe(TEXTS).tokenize(tok).map(lambda row: {**row, "pid": os.getpid()}, parallel=True)
    cachepipe.warm(ids := ids.cache("ids"), jobs=2)
    assert [row["input_ids"] for row in ids] == own_ids(tok, TEXTS)
    assert os.getpid() not in {row["pid"] for row in ids}
    assert ids.schema.field("input_ids").type == pa.list_(pa.uint16())


def test_a_new_source_costs_only_itself(tok, tmp_path, monkeypatch):
    seen, joined = [], tokenize_op.TokenizeOp._ids
    spy = lambda op, texts, block: seen.extend(texts) or joined(op, texts, block)  # noqa: E731
    monkeypatch.setattr(tokenize_op.TokenizeOp, "_ids", spy)
    files = [tmp_path / f"{n}.jsonl" for n in range(3)]
    for file, text in zip(files, FEW, strict=True):
        file.write_text(json.dumps({"text": text}))
    for count in 2, 3:
        ids = Pipe(files[:count]).download().read_jsonl().tokenize(tok).cache("ids")
        cachepipe.warm(ids, jobs=1)
    assert [row["input_ids"] for row in ids] == own_ids(tok, FEW)
    assert seen == FEW


def test_a_worker_with_another_version_refuses(tok, monkeypatch):
    pipe = Pipe(FEW).tokenize(tok)
    monkeypatch.setattr(tokenizers, "__version__", "9")
    with pytest.raises(CachepipeError, match="one version on all nodes"):
        list(pipe)


def test_the_column_is_replaced_in_rows_of_any_shape(tok):
    (ids,), Row = own_ids(tok, ["a b"]), collections.namedtuple("Row", "n text z")
    row = {"n": 1, "text": "a b", "z": None}
    tuples = Pipe([(1, "a b", None)]).cache("tuples", columns=list(row))
    for rows in [row], [Row(**row)], Pipe([row]).cache("dicts"), tuples, tuples.map(lambda r: r):
        for into, expected in [
            ("input_ids", [("n", 1), ("input_ids", ids), ("z", None)]),
            ("text", [("n", 1), ("text", ids), ("z", None)]),
            ("z", [("n", 1), ("z", ids)]),
        ]:
            pipe = Pipe(rows).tokenize(tok, into=into)
            assert [list(each.items()) for each in (*pipe, *pipe.cache("ids"))] == [expected] * 2
    for rows in ["a b"], Pipe(["a b"]).cache("lines"):
        assert list(Pipe(rows).tokenize(tok)) == [{"input_ids": ids}]
    odd = [{"text": "a b", "file": Path("a")}, {"text": "a b"}]
    assert list(Pipe(odd).tokenize(tok)) == [
        {"input_ids": ids, "file": Path("a")},
        {"input_ids": ids},
    ]
    assert row["text"] == "a b"


def test_two_columns_and_the_types_of_the_others(tok):
    rows = Pipe([{"q": q, "a": a, "n": 1} for q, a in zip(FEW, FEW[::-1], strict=True)])
    rows = rows.cache("rows", schema={"n": pa.int8()})
    for pipe in Pipe(rows), Pipe(rows).map(lambda row: {**row}):
        both = pipe.tokenize(tok, "q").tokenize(tok, "a", into="labels").cache("both")
        assert both.schema.types == [pa.list_(pa.uint16())] * 2 + [pa.int8()]
        assert both.take(range(3))["labels"].tolist() == own_ids(tok, FEW[::-1])


@pytest.mark.parametrize("odd", [None, 5, b"a", ["a", "b"], "\ud800"], ids=ascii)
def test_an_error_names_the_column_and_the_row(tok, odd):
    with pytest.raises(CachepipeError, match=r"column 'body'.* item 2\b"):
        list(Pipe([{"body": each} for each in ("a", "b", odd)]).tokenize(tok, "body"))


def test_max_errors_leaves_out_just_the_bad_rows(tok, tmp_path):
    rows = [{"text": f"a {n}"} for n in range(40)]
    bad = {9: {"text": None}, 20: {"title": "a"}, 21: {"text": "\ud800"}, 39: {"text": 5}}
    lines = [json.dumps(bad.get(n, row)) for n, row in enumerate(rows)]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(lines))
    expected = own_ids(tok, [row["text"] for n, row in enumerate(rows) if n not in bad])
    for pipe in Pipe(list(map(json.loads, lines))), Pipe([file]).download().read_jsonl():
        ids = pipe.tokenize(tok).cache("ids", max_errors=4)
        assert list(ids) == [{"input_ids": each} for each in expected]
        assert len(ids.errors) == 4


def test_other_mistakes(tok):
    with pytest.raises(CachepipeError, match=r"column 'text'.*row 1 .* None"):
        list(Pipe(Dataset.from_arrays(text=["a", None])).tokenize(tok))
    with pytest.raises(CachepipeError, match=r"column 'text'.*'texts'"):
        list(Pipe([{"texts": "a"}]).tokenize(tok))
    with pytest.raises(TypeError, match=r"from_pretrained.*got a str"):
        Pipe(FEW).tokenize("gpt2")
    with pytest.raises(TypeError, match="into must be"):
        Pipe(FEW).tokenize(tok, into=None)
    with pytest.raises(ValueError, match="max_length"):
        Pipe(FEW).tokenize(tok, max_length=0)


def test_a_tokenizer_that_samples_is_refused():
    vocabulary = {"a": 0, "dropout": 1}
    for dropout in 0.1, 1e-7, 1.0:
        with pytest.raises(CachepipeError, match="samples its ids"):
            Pipe(FEW).tokenize(Tokenizer(models.BPE(vocabulary, [], dropout=dropout)))
    assert ids_of(Tokenizer(models.BPE(vocabulary, [], dropout=0.0)), ["aa"]) == [[0, 0]]


@before_1_0
def test_a_tokenizer_whose_copy_would_differ_is_refused():
    custom, retrained = make_tokenizer(), make_tokenizer()
    custom.pre_tokenizer = tokenizers.pre_tokenizers.PreTokenizer.custom(object())
    retrained.model = models.BPE({"a": 0}, [])
    for each in custom, retrained, Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 1}, "?")):
        with pytest.raises(CachepipeError, match=r"cannot copy.*key="):
            ids_of(each, ["a", "b"])


@pytest.mark.parametrize(
    ("ids", "kind"),
    [
        (range(256), "u1"),
        (range(257), "u2"),
        (range(2**16), "u2"),
        (range(2**16 + 1), "u4"),
        ([0, 300], "u2"),
    ],
    ids=str,
)
def test_ids_are_stored_in_the_narrowest_type(ids, kind):
    tokenizer = Tokenizer(models.WordLevel({str(n): n for n in ids}, "0"))
    rows = Pipe(["0", str(ids[-1])]).tokenize(tokenizer)
    for pipe in rows, rows.pack("input_ids", 2), rows.pack("input_ids", 2, cut=False):
        stored = pipe.cache("ids")
        assert stored.schema.field("input_ids").type.value_type == pa.from_numpy_dtype(
            np.dtype(kind)
        )
        assert [n for row in stored for n in row["input_ids"]] == [0, ids[-1]]


@pytest.fixture(params=["ragged", "packed", "whole", "parquet", "joined"])
def stored(request, tok, tmp_path):
    rows = Pipe([{"text": text, "n": 1} for text in FEW * 4]).tokenize(tok)
    if request.param == "parquet":
        pq.write_table(rows.cache("ids").to_arrow(), tmp_path / "ids.parquet")
        return cachepipe.load(tmp_path / "ids.parquet", "train")
    if request.param == "joined":
        plain = Pipe([{"input_ids": [1]}]).cache(
            "plain", schema={"input_ids": pa.list_(pa.uint16())}
        )
        return Pipe(plain).concat(rows).cache("ids")
    if request.param != "ragged":
        rows = rows.map(lambda row: {**row}).pack("input_ids", 24, cut=request.param == "packed")
    return rows.cache("ids")


def dtype_of(column):
    return getattr(column, "values", column).dtype


def test_batches_hold_int64(stored):
    assert stored.schema.field("input_ids").type.value_type == pa.uint16()
    assert type(stored[0]["input_ids"][0]) is int
    views = stored, stored.shuffle(), cachepipe.concat([stored, stored[:1]]), stored[:0]
    for view in *views, Pipe(stored.shuffle()).cache("again"), pickle.loads(pickle.dumps(stored)):
        whole = view.take(range(len(view)))
        assert whole["input_ids"].tolist() == [row["input_ids"] for row in view]
        for batch in whole, *view.iter_batches(2), *view.iter_batches(2, shuffle=True):
            assert dtype_of(batch["input_ids"]) == np.int64


def test_whole_columns_and_loaders_hold_int64(tok):
    blocks = Pipe(FEW * 4).tokenize(tok).pack("input_ids", 8).cache("blocks")
    assert blocks.to_numpy("input_ids").dtype == np.int64
    with pytest.raises(ValueError, match="stored as uint16"):
        blocks.to_numpy("input_ids", copy=False)
    torch = pytest.importorskip("torch")
    from cachepipe.torch import loader

    assert blocks.to_torch("input_ids").dtype == torch.int64
    assert {batch["input_ids"].dtype for batch in loader(blocks, 2, shuffle=True)} == {torch.int64}


def test_labels_of_minus_100_do_not_wrap(stored):
    def masked(ids):
        return np.where(np.arange(len(ids)) < 1, -100, ids).tolist()

    def in_place(row):
        row["input_ids"][0] = -100
        return {"labels": row["input_ids"]}

    def of_arrow(batch):
        labels = [masked(ids.values.to_numpy()) for ids in batch["input_ids"]]
        return batch.append_column("labels", pa.array(labels))

    rows = Pipe(stored)
    keeping = [
        rows.map(lambda row: {**row, "labels": masked(row["input_ids"])}),
        rows.map_batches(lambda batch: {**batch, "labels": list(map(masked, batch["input_ids"]))}),
        rows.map_batches(of_arrow, arrow=True),
    ]
    expected = [[-100, *row["input_ids"][1:]] for row in stored]
    for pipe in *keeping, rows.map(in_place), stored.map(in_place):
        assert [row["labels"] for row in pipe.cache("labels")] == expected
    for pipe in keeping:
        packed = pipe.pack(["input_ids", "labels"], 64, cut=False).cache("packed")
        assert [each.value_type for each in packed.schema.types[:2]] == [pa.uint16(), pa.int64()]
        assert dtype_of(packed.take([0])["input_ids"]) == np.int64
