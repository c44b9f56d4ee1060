"""The public `Pipe`. Each method checks its arguments and returns a pipe with one more stage."""

from __future__ import annotations

import itertools
import numbers
import os
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import closing
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa

from cachepipe.arrow.declared import declare
from cachepipe.errors import did_you_mean, whole_number
from cachepipe.keys import Function
from cachepipe.keys.functions import Names
from cachepipe.pipe.cached_dataset import CachedDataset, absolute_root, checked_target
from cachepipe.pipe.dataset import Dataset, chain_from
from cachepipe.pipe.manifest import Manifest, PipeOfLines
from cachepipe.pipe.use import Use, captured, for_iterating, for_peeking
from cachepipe.plan import manifests, readers, table_stages
from cachepipe.plan.bind import bind
from cachepipe.plan.input_items import origin_of
from cachepipe.plan.nodes import Chain, Origin, Stage
from cachepipe.plan.origins import Concat, Download, Items, Zip
from cachepipe.plan.stages import (
    BatchedMap,
    Extract,
    Filter,
    FlatMap,
    Layout,
    Map,
    call_of,
)
from cachepipe.sources import Source, Wanted, urls
from cachepipe.sources.source import as_source, as_sources
from cachepipe.store import Store
from cachepipe.tracebacks import ShortTracebacks

Root = str | os.PathLike[str] | None
Selector = str | Callable[[Any], Any]


class Pipe(PipeOfLines):
    """A lazy, immutable sequence of items, which gives the same ones in the same order each time.

    Each method returns a new pipe with one more stage. Nothing runs until you loop over the pipe,
    or read the dataset that `cache` returns.

    Args:
        items: URLs, paths or `Source`s for `download`, or else plain values, a `Dataset`, a data
            frame, an Arrow table or stream, or a `datasets.Dataset`.
        root: The cache's folder. The default is `CACHEPIPE_ROOT`, or else the platform's user cache
            folder.
        name: This pipe's folder in a mirror, and among the files that you fetch by hand.

    Example:
        >>> list(Pipe(["rain", "sun"]).map(str.upper).cache("weather"))
        ['RAIN', 'SUN']
    """

    def __init__(self, items: Iterable[Any], *, root: Root = None, name: str | None = None) -> None:
        if name is not None and not all(map(urls.is_file_name, name.split("/"))):
            raise ValueError(f"name={name!r} cannot be a folder in a mirror. Use a plain name.")
        self._chain, self._name = _chain_of(items), name
        if root is not None:
            self._chain = replace(self._chain, root=absolute_root(root))

    def __iter__(self) -> Iterator[Any]:
        with ShortTracebacks(), for_iterating() as use:
            yield from _items(self._chain, use)

    def __repr__(self) -> str:
        return f"<Pipe: {self._chain.describe()}>"

    def __cachepipe_key__(self) -> object:
        """What identifies this pipe in the key of a function that captures it."""
        return captured(Store(self._chain.root), lambda binder: bind(self._chain, binder))

    def head(self, n: int = 5) -> list[Any]:
        """Return the first items, for a look at the data.

        It uses what is cached, fetches only as much as they need, and stores nothing. So the items
        may come from bytes whose digest has not been checked.

        Args:
            n: The most items to return.

        Example:
            >>> Pipe(range(10**9)).map(str).head(3)
            ['0', '1', '2']
        """
        from cachepipe.extraction.members import lasting

        count = whole_number("n", n, 0)
        with ShortTracebacks(), for_peeking() as use:
            items = _items(self._chain, use)
            with closing(items):
                return list(map(lasting, itertools.islice(items, count)))

    def download(self, *, keep: bool = True) -> Pipe:
        """Give each source as a verified file: `name`, `size`, `path`, `open()`, `read()`.

        Args:
            keep: With False, neither the download nor its extraction stays in the cache. If a
                reader or `extract(layout="stream")` comes next, bytes flow on as they arrive, and
                a digest is checked at the file's end. Otherwise each file is deleted once no item
                refers to it. It is in no key.

        Example:
            >>> import pathlib
            >>> _ = pathlib.Path("words.txt").write_text("rain\\nsun\\n")
            >>> list(Pipe(["words.txt"]).download(keep=False).read_lines())
            ['rain', 'sun']
        """
        chain = self._chain
        if isinstance(items := chain.given_items, tuple):
            # Make paths absolute now, in case the working folder changes before the build.
            chain = replace(chain, origin=Items(as_sources(items)))
        return self._starting(Download(chain, self._name, keep=bool(keep)))

    def extract(
        self,
        filepath_fn: Callable[[str], str | os.PathLike[str] | None] | None = None,
        *,
        layout: Layout = "packed",
    ) -> Pipe:
        """Give each archive's files as members, in the archive's order.

        A member has `name`, `size`, `open()` and `read()`. A local folder gives its files, sorted
        by name. Choose splits after this stage, so that they share one extraction.

        Args:
            filepath_fn: Takes a member's name in the archive. It returns the member's new `name`,
                or None to skip it.
            layout: "packed" stores the members in one indexed file. "files" stores real files, so
                that each member has a `path`. "stream" stores nothing, and each member must be read
                before the next is drawn.

        Example:
            >>> import pathlib, shutil
            >>> pathlib.Path("news").mkdir()
            >>> for name in ("a.txt", "b.txt"):
            ...     _ = pathlib.Path("news", name).write_text(name.upper())
            >>> archive = shutil.make_archive("news", "gztar", "news")
            >>> [(m.name, m.read()) for m in Pipe([archive]).download().extract()]
            [('a.txt', b'A.TXT'), ('b.txt', b'B.TXT')]
        """
        if layout not in get_args(Layout):
            raise ValueError(f"No layout {layout!r}. {did_you_mean(str(layout), get_args(Layout))}")
        return self._then(Extract(None if filepath_fn is None else Function(filepath_fn), layout))

    def filter_by_manifest(self, manifest: Manifest) -> Pipe:
        """Give the members that the manifest lists, in archive order. The others are not read.

        Args:
            manifest: The list of the members to keep, such as a split's.

        Example:
            >>> import pathlib, shutil
            >>> pathlib.Path("news").mkdir()
            >>> for name in ("a.txt", "b.txt"):
            ...     _ = pathlib.Path("news", name).write_text(name.upper())
            >>> archive = shutil.make_archive("news", "gztar", "news")
            >>> members = Pipe([archive]).download().extract()
            >>> [m.name for m in members.filter_by_manifest(Manifest(Pipe(["b.txt"])))]
            ['b.txt']
        """
        if not isinstance(manifest, Manifest):
            raise TypeError("filter_by_manifest takes a Manifest, such as Manifest(url).")
        source, missing = manifest.source, manifest.missing
        name_fn = None if manifest.name_fn is None else Function(manifest.name_fn)
        if isinstance(source, Pipe):
            return self._then(manifests.FilterByLines(name_fn, missing, source._chain))
        assert isinstance(source, Source)
        wanted = Wanted(source, self._name, source.digest)
        return self._then(manifests.FilterByManifest(name_fn, missing, wanted, manifest.encoding))

    def read_lines(
        self, *, encoding: str = "utf-8", skip: int = 0, with_name: bool = False
    ) -> Pipe:
        """Give each file's lines, without their line ends.

        Args:
            encoding: The files' text encoding. It is never guessed, and invalid bytes are an error.
            skip: The number of lines to pass over at the start of each file.
            with_name: Give `(file name, item)` pairs.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("words.txt").write_text("rain\\nsun\\n")
            >>> list(Pipe(["words.txt"]).download().read_lines())
            ['rain', 'sun']
        """
        return self._then(
            readers.reader("read_lines", {"encoding": encoding, "skip": skip}, with_name)
        )

    def read_csv(
        self,
        *,
        header: bool = False,
        columns: readers.Columns | None = None,
        encoding: str = "utf-8",
        skip: int = 0,
        with_name: bool = False,
        **dialect: Any,
    ) -> Pipe:
        """Give each row of CSV or TSV files as a list of strings, or as a dict.

        Args:
            header: Whether the first row names the columns. Rows are then dicts.
            columns: The columns to keep: a list of names, or a mapping of names to "string", "int",
                "float" or "bool". A type that ends in "?" allows None. Without `header`, it names
                every field in order.
            encoding: The files' text encoding. It is never guessed, and invalid bytes are an error.
            skip: The number of lines to pass over at the start of each file.
            with_name: Give `(file name, item)` pairs.
            dialect: `delimiter`, `quoting` and the other options of the `csv` module. Also
                `decimal=","` for numbers such as 2,5, and `strict=False` to turn off the checks for
                a wrong delimiter or a stray quote.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("scores.csv").write_text("name;score\\nfern;4\\n")
            >>> files = Pipe(["scores.csv"]).download()
            >>> list(files.read_csv(header=True, delimiter=";", columns={"score": "int"}))
            [{'score': 4}]
        """
        options = {"header": header, "encoding": encoding, "skip": skip, **dialect}
        return self._then(readers.reader("read_csv", options, with_name, columns))

    def read_json(self, *, encoding: str = "utf-8", skip: int = 0, with_name: bool = False) -> Pipe:
        """Give the one JSON value in each file, which is held in memory whole.

        Args:
            encoding: The files' text encoding. It is never guessed, and invalid bytes are an error.
            skip: The number of lines to pass over at the start of each file.
            with_name: Give `(file name, item)` pairs.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("a.json").write_text('{"ids": [1, 2]}')
            >>> list(Pipe(["a.json"]).download().read_json())
            [{'ids': [1, 2]}]
        """
        return self._then(
            readers.reader("read_json", {"encoding": encoding, "skip": skip}, with_name)
        )

    def read_jsonl(
        self,
        *,
        columns: readers.Columns | None = None,
        encoding: str = "utf-8",
        skip: int = 0,
        with_name: bool = False,
    ) -> Pipe:
        """Give the JSON value on each line that is not blank.

        Args:
            columns: The keys to keep: a list of names, or a mapping of names to types as for
                `read_csv`.
            encoding: The files' text encoding. It is never guessed, and invalid bytes are an error.
            skip: The number of lines to pass over at the start of each file.
            with_name: Give `(file name, item)` pairs.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("a.jsonl").write_text('{"id": 1, "text": "rain"}\\n')
            >>> list(Pipe(["a.jsonl"]).download().read_jsonl(columns=["text"]))
            [{'text': 'rain'}]
        """
        options = {"encoding": encoding, "skip": skip}
        return self._then(readers.reader("read_jsonl", options, with_name, columns))

    def read_parquet(
        self, *, columns: Sequence[str] | None = None, with_name: bool = False
    ) -> Pipe:
        """Give each Parquet file's rows as dicts. The file's types reach `cache` unchanged.

        Args:
            columns: The columns to read. By default, all.
            with_name: Give `(file name, item)` pairs.

        Example:
            >>> import pyarrow as pa, pyarrow.parquet as pq
            >>> pq.write_table(pa.table({"id": [1], "text": ["rain"]}), "a.parquet")
            >>> list(Pipe(["a.parquet"]).download().read_parquet(columns=["text"]))
            [{'text': 'rain'}]
        """
        return self._then(readers.reader("read_parquet", {}, with_name, columns))

    def map(
        self,
        fn: Callable[[Any], Any],
        *,
        batch_size: int | None = None,
        key: object = None,
        ignore: Names = (),
        parallel: bool | int = False,
        concurrency: int | None = None,
    ) -> Pipe:
        """Give `fn(item)` for each item.

        With a `cache` after it, `fn` runs once, during the build. `Dataset.map` runs each time a
        row is read.

        Args:
            fn: Takes an item, and returns the item that replaces it.
            batch_size: `fn` then takes a list of this many items, and returns as many as a list
                or a `pyarrow.RecordBatch`. Each source's last list may be shorter.
            key: Identifies the values that `fn` captures, in place of the values themselves. Use it
                where they change during use or cannot be fingerprinted, and put into it whatever
                decides the rows.
            ignore: The names of captured variables that do not decide the rows, such as a
                timestamp, a token or a memo. They enter no key, and a hit does not restore them.
            parallel: Says that `fn` keeps no state. It then runs on all cores, and each source's
                rows are kept as a shard, so that a new source costs only itself. It changes neither
                the rows nor the key. A number over 1 runs it in at most that many workers and never
                in this process, so a model that it loads at its first call is loaded once in each
                worker. See `worker_index`. The number 1 runs it in this process alone.
            concurrency: Says that `fn` keeps no state. This many calls are in flight, as for a
                slow API. They run in threads, or as tasks if `fn` is an `async def`, for which the
                default is 64. With `parallel` they are shared among the workers. The order is kept,
                and it is in no key.

        Example:
            >>> list(Pipe(["rain", "sun"]).map(len, parallel=True))
            [4, 3]
        """
        call = call_of(fn, key, ignore, parallel, concurrency)
        if batch_size is None:
            return self._then(Map(**call))
        size = whole_number("batch_size", batch_size, 1)
        return self._then(BatchedMap(**call, size=size))

    def map_batches(
        self,
        fn: Callable[[Any], Any],
        *,
        batch_size: int = 1024,
        arrow: bool = False,
        key: object = None,
        ignore: Names = (),
        parallel: bool | int = False,
        concurrency: int | None = None,
    ) -> Pipe:
        """Call a function on the columns of each batch, and give the rows that it returns as dicts.

        A dataset's rows have its column names, and members have `name` and `data`.

        Args:
            fn: Takes a `Batch`. It returns any number of rows, which replace the batch: a mapping
                of columns (such as a tokenizer's result), a record batch, a table or a data frame.
            batch_size: The number of items in a batch. Batches are cut as for `map`.
            arrow: Give `fn` a `pyarrow.RecordBatch` in place of a `Batch`.
            key: Identifies the values that `fn` captures, where they cannot be fingerprinted.
            ignore: As for `map`.
            parallel: As for `map`.
            concurrency: As for `map`. It counts batches.

        Example:
            >>> rows = Pipe([{"n": 1}, {"n": 2}])
            >>> list(rows.map_batches(lambda batch: {"double": batch["n"] * 2}))
            [{'double': 2}, {'double': 4}]
        """
        size = whole_number("batch_size", batch_size, 1)
        call = call_of(fn, key, ignore, parallel, concurrency)
        return self._then(table_stages.MapBatches(**call, size=size, arrow=bool(arrow)))

    def flat_map(
        self,
        fn: Callable[[Any], Iterable[Any] | AsyncIterable[Any] | Awaitable[Iterable[Any]]],
        *,
        key: object = None,
        ignore: Names = (),
        parallel: bool | int = False,
        concurrency: int | None = None,
    ) -> Pipe:
        """Give all the items that `fn` makes of each item.

        Args:
            fn: Takes an item, and returns or yields any number. A `pyarrow.RecordBatch` among them
                is replaced by its rows.
            key: As for `map`.
            ignore: As for `map`.
            parallel: As for `map`.
            concurrency: As for `map`.

        Example:
            >>> list(Pipe(["rain or", "sun"]).flat_map(str.split))
            ['rain', 'or', 'sun']
        """
        call = call_of(fn, key, ignore, parallel, concurrency, may_yield=True)
        return self._then(FlatMap(**call))

    def filter(
        self,
        fn: Callable[[Any], object],
        *,
        key: object = None,
        ignore: Names = (),
        parallel: bool | int = False,
        concurrency: int | None = None,
    ) -> Pipe:
        """Give the items for which `fn` is true. It is lazy, unlike `Dataset.filter`.

        Args:
            fn: Takes an item, and says whether to keep it.
            key: As for `map`.
            ignore: As for `map`.
            parallel: As for `map`.
            concurrency: As for `map`.

        Example:
            >>> list(Pipe(range(5)).filter(lambda n: n % 2))
            [1, 3]
        """
        return self._then(Filter(**call_of(fn, key, ignore, parallel, concurrency)))

    def fetch(
        self,
        column: str,
        *,
        into: str = "data",
        base: str | os.PathLike[str] | Source | None = None,
        concurrency: int = 64,
    ) -> Pipe:
        """Add to each row the bytes at the URL or the path in one of its columns.

        Nothing is stored apart from the rows. Local files are watched as inputs, and URLs are not
        asked again. A file may have 64 MiB, or `CACHEPIPE_MAX_FETCH_BYTES`. To leave out the rows
        whose files cannot be had, give `cache` a `max_errors`.

        Args:
            column: Holds HTTP or HTTPS URLs, or relative paths that stay under `base`. None gives
                None. No link-local address is connected to, and no URL gets your credentials.
            into: The column for the bytes.
            base: The folder of the paths: a local one, a URL, or a `Source` with the headers or
                storage options that it needs.
            concurrency: How many files to fetch at once. One host gets at most 8 connections, or
                `CACHEPIPE_CONNECTIONS`. It is in no key.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("a.txt").write_text("rain")
            >>> list(Pipe([{"file": "a.txt"}]).fetch("file", base="."))
            [{'file': 'a.txt', 'data': b'rain'}]
        """
        from cachepipe.plan.fetch import Fetch

        for name in (column, into):
            if not isinstance(name, str):
                raise TypeError(f"fetch takes the names of columns, not {name!r}.")
        folder = None if base is None else as_source(base)
        at_once = whole_number("concurrency", concurrency, 1)
        return self._then(Fetch.of(column, into, folder, at_once))

    def unique(self, by: Selector | None = None, *, key: object = None, ignore: Names = ()) -> Pipe:
        """Give the first item of each value.

        Values are compared by a 128-bit digest: a dict's order does not matter, 1 equals 1.0, and
        a member is its bytes. The digests are held in memory, afresh on every pass.

        Args:
            by: A column's name, or a function of the item. By default the whole item is compared.
            key: Identifies the values that `by` captures, where they cannot be fingerprinted.
            ignore: As for `map`.

        Example:
            >>> list(Pipe(["Rain", "sun", "rain"]).unique(str.lower))
            ['Rain', 'sun']
        """
        return self._then(
            table_stages.Unique(None if by is None else _selector("by", by, key, ignore))
        )

    def tokenize(
        self,
        tokenizer: Any,
        column: str = "text",
        *,
        into: str = "input_ids",
        add_special_tokens: bool = True,
        max_length: int | None = None,
    ) -> Pipe:
        """Replace a column of text by its token ids, on all cores. The rows are dicts.

        The ids are stored in the narrowest type that the vocabulary allows. Rows hold ints, and
        batches hold int64.

        Args:
            tokenizer: One from `tokenizers` or `transformers`. It is copied as it is now, and its
                content is in the key. The ids are those of its `encode(text)`.
            column: The name of the column of text. Items that are text themselves need none.
            into: The name of the column of ids.
            add_special_tokens: Whether to add the tokenizer's own, such as `[CLS]`.
            max_length: Truncate to this many ids, with the special tokens, as the tokenizer does.

        Example:
            >>> from tokenizers import Tokenizer, models
            >>> letters = Tokenizer(models.BPE({"a": 0, "b": 1}, []))
            >>> list(Pipe([{"text": "abba", "label": 1}]).tokenize(letters))
            [{'input_ids': [0, 1, 1, 0], 'label': 1}]
        """
        from cachepipe.plan.tokenize import tokenize_stage

        limit = None if max_length is None else whole_number("max_length", max_length, 1)
        return self._then(tokenize_stage(tokenizer, column, into, bool(add_special_tokens), limit))

    def pack(
        self,
        column: str | Sequence[str],
        length: int,
        *,
        cut: bool = True,
        separator: float | None = None,
        drop_last: bool = True,
    ) -> Pipe:
        """Join the numbers of all rows into rows of one length, or of at most that length.

        Args:
            column: The name of a column of lists or arrays, or the names of several whose lists
                are equally long in each row. The rows are dicts of these alone.
            length: How many numbers go into a row.
            cut: With False, no row is cut or dropped. Rows that are near each other are fitted
                into few packed rows, each with the `seq_lengths` of its parts. An empty row adds
                no part, and one that is longer than `length` is an error.
            separator: A number to put after each row's, in every column, such as an end-of-text
                token.
            drop_last: Whether to drop the numbers that are left over after cutting. Otherwise
                they are a short last row.

        Example:
            >>> rows = Pipe([{"ids": [1, 2]}, {"ids": [3, 4]}, {"ids": [5]}])
            >>> list(rows.pack("ids", 4, separator=0))
            [{'ids': [1, 2, 0, 3]}, {'ids': [4, 0, 5, 0]}]
            >>> list(rows.pack("ids", 3, cut=False))
            [{'ids': [1, 2, 5], 'seq_lengths': [2, 1]}, {'ids': [3, 4], 'seq_lengths': [2]}]
        """
        names = tuple(column) if isinstance(column, list | tuple) else (column,)
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"column must be a column's name, or a list of names, not {column!r}.")
        if len(set(given := names if cut else (*names, "seq_lengths"))) < len(given):
            raise ValueError(f"pack would give the columns {given}, of which two have one name.")
        if separator is not None:
            if isinstance(separator, bool) or not isinstance(separator, numbers.Real):
                raise TypeError(
                    f"separator must be a number, such as a token's id, not {separator!r}."
                )
            is_whole = isinstance(separator, numbers.Integral)
            separator = int(separator) if is_whole else float(separator)
        length = whole_number("length", length, 1)
        columns: Any = names if len(names) > 1 else names[0]
        return self._then(table_stages.Pack(columns, length, separator, bool(drop_last), bool(cut)))

    def group(self, by: Callable[[str], tuple[Any, str] | None] | None = None) -> Pipe:
        """Gather members into groups: one dict of bytes each, with its key under "__key__".

        A group is what WebDataset calls a sample. Groups come in the order of their first members,
        and never span two archives.

        Args:
            by: Takes a member's name, and returns `(key, field)`, or None to skip the member. By
                default the name is cut at the first dot of its last part, as in WebDataset.

        Example:
            >>> import pathlib
            >>> pathlib.Path("pets").mkdir()
            >>> for name in ("0.txt", "0.cls"):
            ...     _ = pathlib.Path("pets", name).write_text(name)
            >>> list(Pipe(["pets/"]).download().extract().group())
            [{'__key__': '0', 'cls': b'0.cls', 'txt': b'0.txt'}]
        """
        return self._then(table_stages.Group(None if by is None else Function(by)))

    def join(
        self,
        other: Iterable[Any],
        on: Selector,
        other_on: Selector | None = None,
        *,
        many: bool = False,
        missing: table_stages.IfMissing = "error",
        key: object = None,
        ignore: Names = (),
    ) -> Pipe:
        """Give `(item, match)` for each item, in this pipe's order.

        `other` is gone through first. Its members and a dataset's rows stay on disk until they are
        matched, and any other items are held in memory. Values are compared as by `unique`.

        Args:
            other: A pipe, a dataset or a list in which to find the matches.
            on: A column's name, or a function of the item, which gives the value to match by.
            other_on: The same for the items of `other`. The default is `on`.
            many: Give a list of all matches. Without it, a second match is an error.
            missing: What to do with an item that has no match: "error", "skip" it, or "keep" it
                with None (with `many`, an empty list).
            key: Identifies the values that the functions capture, where they cannot be
                fingerprinted.
            ignore: As for `map`.

        Example:
            >>> labels = [{"id": 2, "label": "dog"}, {"id": 1, "label": "cat"}]
            >>> [match["label"] for _, match in Pipe([{"id": 1}, {"id": 2}]).join(labels, "id")]
            ['cat', 'dog']
        """
        if missing not in get_args(table_stages.IfMissing):
            raise ValueError(f'missing={missing!r} is not one of "error", "skip" and "keep".')
        theirs = None if other_on is None else _selector("other_on", other_on, key, ignore)
        inputs = (self._chain, _chain_of(other))
        ours = _selector("on", on, key, ignore)
        return self._starting(table_stages.Join(ours, theirs, bool(many), missing, inputs=inputs))

    def zip(self, other: Iterable[Any]) -> Pipe:
        """Give pairs of this pipe's items and the other's. Unequal lengths are an error.

        Args:
            other: A pipe, a dataset or a list.

        Example:
            >>> list(Pipe(["rain"]).zip(["Regen"]))
            [('rain', 'Regen')]
        """
        return self._starting(Zip(inputs=(self._chain, _chain_of(other))))

    def concat(self, other: Iterable[Any]) -> Pipe:
        """Give this pipe's items, and then the other's.

        Args:
            other: A pipe, a dataset or a list.

        Example:
            >>> list(Pipe([1, 2]).concat([3]))
            [1, 2, 3]
        """
        return self._starting(Concat(inputs=(self._chain, _chain_of(other))))

    def cache(
        self,
        name: str,
        *,
        columns: Sequence[str] | None = None,
        schema: pa.Schema | Mapping[str, pa.DataType] | None = None,
        json: Sequence[str] = (),
        root: Root = None,
        max_errors: int | float = 0,
    ) -> Dataset:
        """Return the items as a dataset, which is built on first use and then read from the cache.

        It is built again when a source, a stage, or anything that a function uses has changed.

        Args:
            name: A label for people and for `cachepipe ls`, such as "news/train". Datasets with one
                name and other inputs are cached apart.
            columns: Names a tuple's items by position, or a dict's keys in the order that they are
                to have.
            schema: A `pyarrow.Schema`, or a mapping of some columns' names to their types. Other
                types are inferred over all rows.
            json: The columns to store as JSON text, for values that have no one type.
            root: The cache's folder for the rows. By default it is the pipe's.
            max_errors: How many items, or as a float what share, may fail in a download, a reader,
                a function or the store. They are left out, and `Dataset.errors` lists them.

        Example:
            >>> ds = Pipe([("rain", 0), ("sun", 1)]).cache("weather", columns=("text", "label"))
            >>> ds[1], ds.columns
            (('sun', 1), ('text', 'label'))
        """
        target = checked_target(name, declare(columns, schema, json), max_errors)
        return Dataset(CachedDataset(target, self._chain, root))

    def _then(self, stage: Stage) -> Pipe:
        return self._with(self._chain.then(stage))

    def _starting(self, origin: Origin) -> Pipe:
        return self._with(Chain(origin, root=self._chain.root))

    def _with(self, chain: Chain) -> Pipe:
        pipe = Pipe((), name=self._name)
        pipe._chain = chain
        return pipe


def with_stage(pipe: Pipe, stage: Stage) -> Pipe:
    """Add a stage that no public method makes, such as a reader with a config file's options."""
    return pipe._then(stage)


def _selector(argument: str, by: Selector, key: object, ignore: Names) -> Function | str:
    if isinstance(by, str):
        return by
    if not callable(by):
        raise TypeError(
            f"{argument} must be a column's name or a function, not {by!r}. For several columns, "
            'pass a function such as lambda row: (row["a"], row["b"]).'
        )
    return Function(by, key, ignore)


def _items(chain: Chain, use: Use) -> Generator[Any, None, None]:
    from cachepipe.engine.run import inputs
    from cachepipe.engine.run.context import BuildContext

    return inputs.items(chain, BuildContext(use.session, Store(chain.root)))


def _chain_of(items: Iterable[Any]) -> Chain:
    if isinstance(items, Pipe):
        return items._chain
    if isinstance(items, Dataset):
        return chain_from(items)
    if isinstance(items, str | bytes | os.PathLike | Source):
        return Chain(Items((items,)))
    return Chain(origin_of(items))
