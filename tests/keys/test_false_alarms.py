"""State that does not decide a function's rows, and so must not change its key."""

import warnings

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from cachepipe import Pipe
from cachepipe.keys import Function, key_of
from tests.keys.programs import edited, key, running
from tests.support.files import run_python

LOGGERS = {
    "name": "log = logging.getLogger('run§')\nf = lambda x: log.info(x)",
    "method": "say = logging.getLogger('run§').info\nf = lambda x: say(x)",
    "adapter": "log = logging.LoggerAdapter(logging.root, {'pid': §})\nf = lambda x: log.info(x)",
    "attribute": "class C:\n def __call__(s, x): pass\nf = C(); f.log = logging.Logger('§')",
    "loguru": "import loguru\nlog = loguru.logger.bind(pid=§)\nf = lambda x: log.info(x)",
}
UNDERSCORE = "os.environ['_'] = '/bin/§'\nf = lambda x: x.split('_') + [os.getenv('LANG')]"


def backend(words="a b c"):
    vocabulary = {word: n for n, word in enumerate(["[UNK]", "[PAD]", *words.split()])}
    made = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made


def tokenizer(words="a b c", **options):
    kind = pytest.importorskip("transformers").PreTrainedTokenizerFast
    return kind(tokenizer_object=backend(words), pad_token="[PAD]", **options)


def key_of_calling(tok):
    return key_of(Function(lambda text: tok(text)))


@pytest.mark.parametrize("source", [*LOGGERS.values(), UNDERSCORE], ids=[*LOGGERS, "$_"])
def test_the_key_ignores_it(source):
    assert key(edited(source, 1)) == key(edited(source, 2))


def test_a_worker_may_have_another_underscore():
    with running(edited(UNDERSCORE, 1)) as module:
        fixed = Function(module.f).fixed()
    fixed.check_environment()


def test_using_a_tokenizer_leaves_its_key():
    tok = tokenizer(model_max_length=2)
    before = key_of_calling(tok)
    tok("a b c")  # which notes that it has warned of the length
    tok("a b c", truncation=True, padding="max_length", max_length=2, split_special_tokens=True)
    assert tok.backend_tokenizer.truncation and tok.deprecation_warnings
    assert key_of_calling(tok) == before


def test_what_decides_a_tokenizers_results_is_in_its_key():
    added = tokenizer()
    added.add_tokens(["d"])
    kinds = [tokenizer(), tokenizer("a c b"), tokenizer(model_max_length=2), added]
    kinds += [tokenizer(padding_side="left"), tokenizer(truncation_side="left")]
    assert len(set(map(key_of_calling, kinds))) == len(kinds)


def test_a_tokenizers_folder_is_not_in_its_key(tmp_path):
    tok = tokenizer()
    for name in "ab":
        tok.save_pretrained(tmp_path / name)
    first, second = (type(tok).from_pretrained(tmp_path / name) for name in "ab")
    assert key_of_calling(first) == key_of_calling(second)


def test_truncation_counts_where_no_call_resets_it():
    bare, tok = backend(), tokenizer()
    functions = [lambda text: bare.encode(text), lambda text: tok.backend_tokenizer.encode(text)]
    before = [key_of(Function(fn)) for fn in functions]
    bare.enable_truncation(2)
    tok.backend_tokenizer.enable_truncation(2)
    assert not {key_of(Function(fn)) for fn in functions}.intersection(before)


def test_a_bare_tokenizers_handling_of_special_tokens_counts():
    bare = backend()
    before = key_of(bare)
    bare.encode_special_tokens = True
    assert key_of(bare) != before


def test_a_tokenized_dataset_hits_in_another_process_and_follows_max_length():
    def encoded(tok, length):
        def encode(text):
            return tok(text, truncation=True, max_length=length)["input_ids"]

        return Pipe(["a b c"]).map(encode).cache("ids")

    tok = tokenizer()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert list(encoded(tok, 2)) == [[2, 3]]
    assert encoded(tok, 2).is_warm()
    assert list(encoded(tok, 1)) == [[2]]
    there = run_python(f"from {__name__} import *\nprint(key_of_calling(tokenizer()))")
    assert there.strip() == key_of_calling(tok)


def test_the_backends_settings_count_under_its_private_name_but_not_for_a_namesake():
    class Encoder:
        def __call__(self, text):
            return self._tokenizer.encode(text)

    def keys():
        return [key_of(Function(fn)) for fn in (lambda text: tok._tokenizer.encode(text), own)]

    own = Encoder()
    own._tokenizer = tok = tokenizer()
    found = [keys()]
    tok.backend_tokenizer.enable_truncation(2)
    found.append(keys())
    tok.backend_tokenizer.encode_special_tokens = True
    assert [len(set(each)) for each in zip(*found, keys(), strict=True)] == [3, 1]
