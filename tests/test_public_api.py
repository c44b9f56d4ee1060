"""All that users may rely on. A line here is kept for ever, so add one only on purpose."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import click
import pytest

import cachepipe
from cachepipe.cli import main
from cachepipe.config import fields, lookup, schema
from cachepipe.extraction.members import Member, StreamedMember
from cachepipe.formats.text import column_types
from cachepipe.pipe.warm import Warmed
from cachepipe.sources.file import File

CORE = """
Batch
    .to_torch()
CachepipeError
CachepipeWarning
Dataset
    .cache(name, *, columns, schema, json, root)
    .columns
    .explain()
    .filter(fn)
    .from_arrays(**columns)
    .from_cache(name, *, key, root)
    .is_warm()
    .iter_batches(size, *, shuffle, seed, epoch, rank, world_size, remainder, bucket_by)
    .map(fn, *, batch_size, key)
    .schema
    .select(indices)
    .select_columns(*names)
    .shuffle(seed)
    .split(fractions, *, seed, by)
    .stream(max_size, *, window)
    .take(indices)
    .to_arrow()
    .to_numpy(column, copy)
    .to_torch(column, dtype, copy)
Manifest(source, name_fn, *, missing, encoding)
    .encoding
Pipe(items, *, root, name)
    .cache(name, *, columns, schema, json, root)
    .concat(other)
    .download(*, keep)
    .extract(filepath_fn, *, layout)
    .filter(fn, *, key, parallel)
    .filter_by_manifest(manifest)
    .flat_map(fn, *, key, parallel)
    .group(by)
    .head(n)
    .join(other, on, other_on, *, many, missing, key)
    .map(fn, *, batch_size, key, parallel)
    .map_batches(fn, *, batch_size, arrow, key, parallel)
    .pack(column, length, *, separator, drop_last)
    .read_csv(*, header, columns, encoding, skip, with_name, **dialect)
    .read_json(*, encoding, skip, with_name)
    .read_jsonl(*, columns, encoding, skip, with_name)
    .read_lines(*, encoding, skip, with_name)
    .read_parquet(*, columns, with_name)
    .unique(by, *, key)
    .zip(other)
Ragged(values, offsets, axis)
    .axis
    .lengths
    .offsets
    .padded(fill, *, length, side, dtype)
    .pin_memory()
    .row_ids()
    .tolist()
    .values
ReservoirBuffer(max_size, seed)
    .load_state_dict(state)
    .state_dict()
    .update(dataset)
Source(url, *, digest, name, mirrors, headers, storage_options, key)
    .expand(pattern, *, headers, storage_options)
    .glob(pattern, *, storage_options)
collate_graphs(batch, *, nodes, edges)
concat(datasets)
load(name, split, *, config, root, sample, **args)
mix(datasets, weights, *, length, seed)
versioned(name, version)
warm(*datasets, jobs, refresh, ray, keep)
"""

DATASETS = """
AG_NEWS(root, split, *, sources, sample)
AmazonReviewFull(root, split, *, sources, sample)
AmazonReviewPolarity(root, split, *, sources, sample)
CC100(root, language_code, *, sources, sample)
CNNDM(root, split, style, *, sources, sample)
CoLA(root, split, *, sources, sample)
CoNLL2000Chunking(root, split, *, sources, sample)
DBpedia(root, split, *, sources, sample)
EnWik9(root, *, sources, sample)
IMDB(root, split, *, sources, sample)
IWSLT2016(root, split, language_pair, valid_set, test_set, *, sources, sample)
IWSLT2017(root, split, language_pair, *, sources, sample)
MNLI(root, split, *, sources, sample)
MRPC(root, split, *, sources, sample)
Multi30k(root, split, language_pair, *, sources, sample)
PennTreebank(root, split, *, sources, sample)
QNLI(root, split, *, sources, sample)
QQP(root, *, sources, sample)
RTE(root, split, *, sources, sample)
SQuAD1(root, split, *, sources, sample)
SQuAD2(root, split, *, sources, sample)
SST2(root, split, *, sources, sample)
STSB(root, split, *, sources, sample)
SogouNews(root, split, *, sources, sample)
UDPOS(root, split, *, sources, sample)
WNLI(root, split, *, sources, sample)
WikiText103(root, split, *, sources, sample)
WikiText2(root, split, *, sources, sample)
YahooAnswers(root, split, *, sources, sample)
YelpReviewFull(root, split, *, sources, sample)
YelpReviewPolarity(root, split, *, sources, sample)
"""

TORCH = """
as_node(dataset, batch_size, *, shuffle, seed, rank, world_size, remainder, bucket_by, collate_fn)
loader(dataset, batch_size, *, shuffle, seed, rank, world_size, remainder, bucket_by, collate_fn,
        **options)
"""

# Beside the datasets.
TORCHTEXT = """
AddToken(token, begin)
    .forward(input)
PadTransform(max_length, pad_value)
    .forward(x)
SentencePieceTokenizer(sp_model_path)
    .forward(input)
Sequential
T5Transform(sp_model_path, max_seq_len, eos_idx, padding_idx)
    .decode(input)
    .encode(input)
    .forward(input)
ToTensor(padding_value, dtype)
    .forward(input)
Truncate(max_seq_len)
    .forward(input)
Vocab(vocab)
    .append_token(token)
    .forward(tokens)
    .get_default_index()
    .get_itos()
    .get_stoi()
    .insert_token(token, index)
    .lookup_indices(tokens)
    .lookup_token(index)
    .lookup_tokens(indices)
    .set_default_index(index)
VocabTransform(vocab)
    .forward(input)
add_token(input, token_id, begin)
build_vocab_from_iterator(iterator, min_freq, specials, special_first, max_tokens)
get_tokenizer(tokenizer, language)
load_state_dict_from_url(url, *args, **kwargs)
ngrams_iterator(token_list, ngrams)
to_map_style_dataset(iter_data)
to_tensor(input, padding_value, dtype)
truncate(input, max_seq_len)
vocab(ordered_dict, min_freq, specials, special_first)
"""

# A name with no parameters is torch's own.
DATAPIPES = """
Batcher
BucketBatcher(datapipe, batch_size, drop_last, batch_num, bucket_num, sort_key,
        use_in_batch_shuffle)
Bz2FileLoader(datapipe, length)
CSVDictParser(source_datapipe, *, skip_lines, decode, encoding, errors, return_path, as_tuple,
        **fmtparams)
    .reset()
CSVParser(source_datapipe, *, skip_lines, decode, encoding, errors, return_path, as_tuple,
        **fmtparams)
    .reset()
Collator
Concater
Cycler(source_datapipe, count)
DataChunk
Decompressor(source_datapipe, file_type)
    .types
Demultiplexer
EndOnDiskCacheHolder(datapipe, mode, filepath_fn, *, same_filepath_fn, skip_read, timeout)
Enumerator(source_datapipe, starting_index)
Extractor(source_datapipe, file_type)
    .types
FSSpecFileLister(root, masks, **kwargs)
FSSpecFileOpener(source_datapipe, mode, *, kwargs_for_open, **kwargs)
FSSpecSaver(source_datapipe, mode, filepath_fn, *, kwargs_for_open, **kwargs)
FileLister
FileOpener
Filter
FlatMapper(datapipe, fn, input_col)
Forker
GDriveReader(source_datapipe, timeout, skip_on_error, **kwargs)
Grouper
HashChecker(source_datapipe, hash_dict, hash_type, rewind)
Header(source_datapipe, limit)
HttpReader(source_datapipe, timeout, skip_on_error, **kwargs)
InBatchShuffler(datapipe)
    .set_seed(seed)
    .set_shuffle(shuffle)
InMemoryCacheHolder(source_dp, size)
IterDataPipe
IterKeyZipper(source_datapipe, ref_datapipe, key_fn, ref_key_fn, keep_key, buffer_size, merge_fn)
IterToMapConverter(datapipe, key_value_fn)
IterableWrapper
JsonParser(source_datapipe, **kwargs)
LengthSetter(source_datapipe, length)
LineReader(source_datapipe, *, skip_lines, strip_newline, decode, encoding, errors, return_path)
Mapper
MaxTokenBucketizer(datapipe, max_token_count, len_fn, min_len, max_len, buffer_size,
        include_padding)
Multiplexer
OnDiskCacheHolder(source_datapipe, filepath_fn, hash_dict, hash_type, extra_check_fn)
OnlineReader(source_datapipe, timeout, skip_on_error, **kwargs)
ParagraphAggregator(source_datapipe, joiner)
Prefetcher(source_datapipe, buffer_size)
RandomSplitter(source_datapipe, weights, seed, total_length, target)
RoutedDecoder
Rows2Columnar(source_datapipe, column_names)
SampleMultiplexer(pipes_to_weights_dict, seed)
Sampler
Saver(source_datapipe, mode, filepath_fn)
ShardingFilter
Shuffler
StreamReader
StreamWrapper
TarArchiveLoader(datapipe, mode, length)
UnBatcher
UnZipper(source_datapipe, sequence_length, buffer_size, columns_to_skip)
WebDataset(source_datapipe)
XzFileLoader(datapipe, length)
ZipArchiveLoader(datapipe, length)
Zipper
functional_datapipe
"""

DATAPIPE_METHODS = """
bucketbatch check_hash cycle decompress end_caching enumerate extract flatmap header
in_batch_shuffle in_memory_cache lines_to_paragraphs list_files_by_fsspec load_from_bz2
load_from_tar load_from_xz load_from_zip max_token_bucketize on_disk_cache open_files_by_fsspec
parse_csv parse_csv_as_dict parse_json_files prefetch random_split read_from_gdrive read_from_http
read_from_remote readlines rows2columnar save_by_fsspec save_to_disk set_length to_map_datapipe
unzip webdataset zip_with_iter
"""

COMMANDS = """
cachepipe --version
warm NAMES -c --config --split --sample --arg --check --no-build --refresh -j --jobs --ray --keep
        --root --json -v --verbose
head NAMES -c --config --split --sample --arg -n --rows --peek --root --json -v --verbose
explain NAMES -c --config --split --sample --arg --root --json -v --verbose
datasets NAMES -c --config --split --sample --arg --root --json -v --verbose
smoke NAMES -c --config --split --sample --arg --all --sources --junit --root --json -v --verbose
ls -l --long --root --json -v --verbose
verify --repair --root --json -v --verbose
prune NAMES -c --config --split --sample --arg --before --superseded --max-size --dry-run --root
        --json -v --verbose
pin -c --config --refresh --root --json -v --verbose
key NAMES -c --config --split --sample --arg --root --json -v --verbose
push NAMES -c --config --split --sample --arg --remote --force --root --json -v --verbose
"""

ROW_FORMAT = """
format columns json encoding skip blank_lines label header decimal delimiter quoting quotechar
escapechar doublequote skipinitialspace strict
"""
CONFIG_KEYS = {
    schema.NamedEntry: "name splits args sources",
    schema.RowFormat: ROW_FORMAT,
    schema.DeclaredEntry: ROW_FORMAT + "name sources splits nested members manifest layout",
    schema.SourceTable: "url glob expand digest mirrors headers storage_options key sample",
    schema.SplitTable: "sources nested members manifest",
    schema.ManifestTable: "source member missing",
}

FORMATS = "lines csv tsv jsonl parquet files webdataset"

VARIABLES = """
CACHEPIPE_CONNECTIONS CACHEPIPE_FILE_BYTES CACHEPIPE_MAX_BRACE_SOURCES CACHEPIPE_MAX_EXPANSION
CACHEPIPE_MAX_LINE_BYTES CACHEPIPE_MAX_MEMBERS CACHEPIPE_MAX_SPARSENESS CACHEPIPE_MIRROR
CACHEPIPE_OFFLINE CACHEPIPE_REMOTE CACHEPIPE_ROOT CACHEPIPE_TIMEOUT
"""


def is_ours(thing):
    return thing.__module__.startswith("cachepipe")


def parameters(function):
    """Their names and kinds, as in `(name, *, root)`."""
    signature = inspect.signature(function)
    listed = [p for p in signature.parameters.values() if p.name != "self"]
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in listed]
    return str(inspect.Signature(bare))


def outline(module):
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        if not is_ours(thing):
            yield name
        elif not inspect.isclass(thing):
            yield name + parameters(thing)
        else:
            own = {key for base in filter(is_ours, thing.__mro__) for key in vars(base)}
            # Users get a Dataset from other calls, and never make one.
            is_made = own & {"__init__", "__new__"} and thing is not cachepipe.Dataset
            yield name + (parameters(thing) if is_made else "")
            for key in sorted(key for key in own if not key.startswith("_")):
                member = getattr(thing, key)
                yield f"    .{key}{parameters(member) if inspect.isroutine(member) else ''}"


def lines(text):
    """A line that is indented by eight spaces belongs to the one above."""
    return re.sub(r"\n {8}", " ", textwrap.dedent(text)).strip().splitlines()


def by_name(text):
    return sorted(re.split(r"\n(?! )", text))


def imported(name):
    if "torch" in name or "compat" in name:
        pytest.importorskip("torch")
    if name == "cachepipe.torch":
        pytest.importorskip("torchdata")
    return importlib.import_module(name)


MODULES = {
    "cachepipe": CORE,
    "cachepipe.datasets": DATASETS,
    "cachepipe.torch": TORCH,
    "cachepipe.compat.torchtext": DATASETS.rstrip() + TORCHTEXT,
    "cachepipe.compat.datapipes": DATAPIPES,
}


@pytest.mark.parametrize("name", MODULES)
def test_names_methods_and_parameters(name):
    found = "\n".join(outline(imported(name)))
    assert by_name(found) == by_name("\n".join(lines(MODULES[name])))


def test_the_methods_that_compat_gives_torchs_pipes():
    datapipes = imported("cachepipe.compat.datapipes")
    classes = {name: made.args[0] for name, made in datapipes.IterDataPipe.functions.items()}
    assert sorted(name for name, cls in classes.items() if is_ours(cls)) == DATAPIPE_METHODS.split()


def test_what_calls_give():
    for kind in (File, Member, StreamedMember):
        assert parameters(kind.open) == parameters(kind.read) == "()"
    assert Warmed._fields == ("name", "rows", "size", "seconds", "status")
    assert {"dataset", "max_size", "seen"} <= vars(cachepipe.ReservoirBuffer(1)).keys()
    batches = cachepipe.Dataset.from_arrays(x=[1]).iter_batches(1)
    assert parameters(batches.load_state_dict) == "(state)"
    assert list(batches.state_dict()) == ["length", "shuffle", "seed", "epoch", "position"]


def test_what_a_loader_adds_to_torchdatas():
    loader = imported("cachepipe.torch").loader(cachepipe.Dataset.from_arrays(x=[1]), 1)
    own = {k: parameters(v) for k, v in vars(type(loader)).items() if not k.startswith("_")}
    assert own == {"set_epoch": "(epoch)", "state_dict": "()", "load_state_dict": "(state_dict)"}


def test_commands_and_flags():
    def usage(command):
        words = [
            word if isinstance(parameter, click.Option) else word.upper()
            for parameter in command.params
            for word in parameter.opts
        ]
        return " ".join([command.name, *words])

    context = click.Context(main)
    commands = [main.get_command(context, name) for name in main.list_commands(context)]
    assert list(map(usage, [main, *commands])) == lines(COMMANDS)


def test_config_keys_and_their_choices():
    tables = [*schema.TomlTable.__subclasses__(), *schema.RowFormat.__subclasses__()]
    found = {table: table.known_keys() for table in tables}
    assert found == {table: keys.split() for table, keys in CONFIG_KEYS.items()}
    assert list(schema.OPTIONS_BY_FORMAT) == FORMATS.split()
    assert list(column_types.TYPES) == ["string", "int", "float", "bool"]
    assert list(fields.QUOTING) == ["QUOTE_MINIMAL", "QUOTE_NONE"]


def test_variables():
    code = "".join(path.read_text("utf-8") for path in Path(cachepipe.__path__[0]).rglob("*.py"))
    assert sorted(set(re.findall(r"CACHEPIPE_\w+", code))) == VARIABLES.split()


def test_the_entry_point_group_and_the_fixture():
    assert lookup.ENTRY_POINT_GROUP == "cachepipe.datasets"
    assert imported("cachepipe.testing").__all__ == ["cachepipe_root"]
