"""A worker's tokenizer gives the ids that the caller's gives, and its key says so."""

import io
import os
import random
import time

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import cachepipe
from cachepipe import CachepipeWarning, Pipe
from cachepipe.keys import Function, key_of
from cachepipe.workers.pool import Workers
from tests.support.workers import eager_workers  # noqa: F401

before_1_0 = pytest.mark.skipif(hasattr(Tokenizer, "compile"), reason="it needs tokenizers 0.x")


def words():
    made = Tokenizer(models.WordLevel({"?": 0, "<": 1, "b": 2, ">": 3, "a": 4}, "?"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.add_special_tokens(["<b>"])
    return made


def pieces():
    """Scores are single precision, as sentencepiece trains them, so many splits tie exactly."""
    rng = random.Random(3)
    texts = ["?", *(letter * n for letter in "abcdefgh" for n in (1, 2))]
    scores = [float(np.float32(-9 - rng.random())) for _ in texts]
    return Tokenizer(models.Unigram(list(zip(texts, scores, strict=True)), 0, False))


def sampling():
    made = pieces()
    if not hasattr(made.model, "alpha"):
        pytest.skip("this release of tokenizers does not sample")
    made.model.alpha, made.model.nbest_size = 0.5, 3
    return made


def wrapped(backend, **options):
    kind = pytest.importorskip("transformers").PreTrainedTokenizerFast
    made = kind(tokenizer_object=words(), **options)
    made._tokenizer = backend
    return made


def in_workers(fn, items):
    rows = Pipe(items).map(lambda item: (os.getpid(), fn(item)), parallel=True).cache("rows")
    cachepipe.warm(rows, jobs=2)
    assert os.getpid() not in {pid for pid, _ in rows}
    return [result for _, result in rows]


@pytest.mark.usefixtures("eager_workers")
def test_pieces_that_tie_are_chosen_alike_in_workers():
    unigram, rng = pieces(), random.Random(0)
    texts = ["".join(rng.choice("abcdefgh") * 3 for _ in range(9)) for _ in range(300)]

    def encoded(text):
        ready = unigram.compile() if hasattr(unigram, "compile") else unigram
        return list(ready.encode(text).ids)

    assert in_workers(encoded, texts) == list(map(encoded, texts))


@before_1_0
@pytest.mark.usefixtures("eager_workers")
def test_workers_get_what_the_pickle_drops():
    split, cut, sampled = words(), words(), sampling()
    split.encode_special_tokens = True
    cut.enable_truncation(3, direction="left")
    cut.enable_padding(length=4, pad_id=3, direction="left")
    model, texts = sampled.model, ["a <b> a b", "<b>"]

    def encoded(text):
        ids = [each.encode(text).ids for each in (split, cut)]
        return repr([*ids, sampled.model.alpha, sampled.model.nbest_size, model.alpha])

    assert in_workers(encoded, texts) == list(map(encoded, texts))


def test_what_the_pickle_drops_is_in_the_key():
    assert key_of(pieces()) != key_of(sampling())
    assert key_of(pieces().model) != key_of(sampling().model)


def test_a_backends_settings_are_in_the_key_of_code_that_they_affect():
    assert key_of(wrapped(pieces())) != key_of(wrapped(sampling()))
    tok = wrapped(words())
    around = Function(lambda text: tok.backend_tokenizer.encode(text))
    before = key_of(around)
    tok.backend_tokenizer.encode_special_tokens = True
    assert key_of(around) != before


@pytest.mark.usefixtures("eager_workers")
def test_sentencepieces_options_reach_workers_and_keys():
    sentencepiece, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b ab"]), model_writer=model, model_type="char", minloglevel=2
    )
    plain, marked = (
        sentencepiece.SentencePieceProcessor(model_proto=model.getvalue(), add_bos=add_bos)
        for add_bos in (False, True)
    )
    assert key_of(plain) != key_of(marked)
    assert in_workers(lambda text: marked.encode(text), ["ab"]) == [[1, *plain.encode("ab")]]


class ByCharacter:
    def pre_tokenize(self, text):
        text.split(lambda _, part: [part[at : at + 1] for at in range(len(str(part)))])


@before_1_0
@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize("reason", ["other ids", "Custom"])
def test_a_tokenizer_that_cannot_be_copied_stays_in_the_caller(reason):
    tokenizer = words()
    if reason == "Custom":
        tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(ByCharacter())
    else:
        tokenizer.model = models.WordLevel({"?": 0, "a": 1}, "?")
    rows = Pipe(["a<b>"]).map(lambda text: tokenizer.encode(text).ids, parallel=True, key="1")
    with pytest.warns(CachepipeWarning, match=f"one core.*{reason}"):
        cachepipe.warm(ids := rows.cache("ids"), jobs=2)
    assert list(ids) == [tokenizer.encode("a<b>").ids]


@pytest.mark.slow
def test_a_worker_that_grows_is_kept():
    """loky measures a worker after its first task, and then at most once a second."""
    pytest.importorskip("psutil")

    def load_model():
        time.model = b"x" * 350_000_000
        time.sleep(1.05)

    workers = Workers(1)
    try:
        first = workers.submit(os.getpid).result()
        workers.submit(load_model).result()
        assert workers.submit(os.getpid).result() == first
    finally:
        workers.close()
