"""Small tokenizers of each kind, which tokenizers 0.x and 1.x both load, and awkward text."""

import collections
import json
import random
import re

import numpy as np
import tokenizers
from tokenizers import Tokenizer

IS_1_X = hasattr(Tokenizer, "compile")

FRAGMENTS = [
    *["the", "rain", "it's", "we'LL", "'d", "Rain", "a", "b", "ab", "aab", "7", "2024", "3.5"],
    *["x_y", "f(x):", "#!", "...", "=", "<", ">", "/", "_"],
    *[" ", " ", " ", " ", "  ", "    ", "\n", "\n\n", " \n ", "\r\n", "\t", "\x0b", "\x1c", "\x7f"],
    *["\0", "\x85", "\xa0", "\xad", "\u2003", "\u3000", "\u2028", "\u200b", "\ufeff", "\ufffd"],
    *["é", "e\u0301", "\u0301", "\u0338", "İ", "\u017f", "ß", "ﬁ", "ΟΣ", "дождь", "مطر", "雨天"],
    *["²", "٣", "🌧", "👩\u200d👩\u200d👧", "🇳🇴", "\U0010ffff"],
    *["<s>", "</s>", "<s", "<mask>", "[UNK]", "new york", "New York", "rainy"],
]
_QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_AS_TEXT = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(256 + n) for n, byte in enumerate(sorted({*range(256)} - {*_VISIBLE}))
}


def awkward_texts(count, seed=0):
    rng = random.Random(seed)
    mixed = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(12))) for _ in range(count)]
    return ["", *FRAGMENTS, *mixed, " " * 3000, "a" * 3000, "the rain, it's\n" * 2000, ""]


def own_ids(tokenizer, texts, **options):
    if not IS_1_X:
        return [tokenizer.encode(text, **options).ids for text in texts]
    compiled = tokenizer.compile()
    tokenizers.set_max_threads(1)  # with more, a long text's ids depend on where it is shared out
    try:
        return [compiled.encode(text, **options).ids for text in texts]
    finally:
        tokenizers.set_max_threads(None)


def _byte_bpe():
    """Any two characters that meet in the text may merge, so a wrong cut changes the ids."""
    text = "".join(_AS_TEXT[byte] for byte in "".join(awkward_texts(3000, 1)[:-4]).encode())
    pairs = [pair for pair, _ in collections.Counter(zip(text, text[1:])).most_common()]  # noqa: B905, RUF007
    random.Random(0).shuffle(pairs)
    tokens = [*_AS_TEXT.values(), *map("".join, pairs)]
    return {"type": "BPE", "vocab": _numbered(tokens), "merges": list(map(list, pairs))}


def _word_piece():
    letters = sorted(set(re.sub(r"\s", "", "".join(FRAGMENTS).lower())) - set("🌧"))
    tokens = ["[UNK]", "the", "rain", "##ain", *letters, *(f"##{each}" for each in letters)]
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {"type": "WordPiece", "unk_token": "[UNK]", "vocab": _numbered(tokens), **options}


def _unigram():
    rng = random.Random(3)
    pieces = ["[UNK]", "▁", "▁the", "ain", "aa", "bb", *sorted(set("".join(FRAGMENTS[:20])))]
    vocab = [[piece, float(np.float32(-9 - rng.random()))] for piece in pieces]
    return {"type": "Unigram", "unk_id": 0, "vocab": vocab, "byte_fallback": False}


def _numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def _bytes(**options):
    usual = {"add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {"type": "ByteLevel", **usual, **options}


def _steps(*steps):
    return {"type": "Sequence", "pretokenizers": steps}


def _split(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return _steps({**split, "invert": False}, _bytes(use_regex=False))


_BERT = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
# The model, the normalizer and the pre-tokenizer.
KINDS = {
    "gpt2": (_byte_bpe, None, _bytes()),
    "prefix space": (_byte_bpe, None, _bytes(add_prefix_space=True)),
    "digits": (_byte_bpe, None, _steps({"type": "Digits", "individual_digits": True}, _bytes())),
    "qwen": (_byte_bpe, {"type": "NFC"}, _split(_QWEN)),
    "llama3": (_byte_bpe, None, _split(_QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|"))),
    "lines": (_byte_bpe, None, _split(r"[^\n]+")),
    "bert": (_word_piece, {"type": "BertNormalizer", **_BERT}, {"type": "BertPreTokenizer"}),
    "unigram": (_unigram, {"type": "NFKC"}, _METASPACE),
}


def make_tokenizer(kind="gpt2", *, normalizes_added=False):
    """It has added tokens of each sort, and puts `<s>` and `</s>` around a text."""
    make_model, normalizer, pre_tokenizer = KINDS[kind]
    model = make_model()
    first = len(model["vocab"])
    usual = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    added = [
        {"content": "<s>", "special": True},
        {"content": "</s>", "special": True, "rstrip": True},
        {"content": "<mask>", "special": True, "lstrip": True},
        {"content": "new york", "normalized": normalizes_added},
        {"content": "rainy", "single_word": True},
    ]
    parts = {
        "version": "1.0",
        "added_tokens": [{"id": first + n, **usual, **each} for n, each in enumerate(added)],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["<s>", first],
            "sep": ["</s>", first + 1],
        },
        "model": model,
    }
    return Tokenizer.from_str(json.dumps(parts))
