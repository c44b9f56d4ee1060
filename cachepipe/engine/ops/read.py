"""Reading files into lines or rows."""

import importlib
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO

import pyarrow as pa

from cachepipe.arrow.schema import empty_batch
from cachepipe.engine.ops import read_whole
from cachepipe.engine.ops.base import Consumer, Op, as_file, runs
from cachepipe.engine.ops.read_batches import arrow_for, dict_rows, list_rows, value_rows
from cachepipe.engine.ops.read_joined import Joined, joined_runs
from cachepipe.engine.ops.read_position import ReadPosition
from cachepipe.engine.run.bad_items import require_tolerance
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import Inside, JoinedLines, Trail
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import lasting
from cachepipe.formats.found import AsArrow, Found
from cachepipe.formats.text.column_casts import keeping_types
from cachepipe.formats.text.compressed import inflated
from cachepipe.formats.text.joining import joiner_for
from cachepipe.formats.text.lines import found_lines
from cachepipe.plan.readers import Read, ReadAsFound
from cachepipe.sources import File
from cachepipe.tracebacks import note_call

if TYPE_CHECKING:
    from cachepipe.formats.text.json_documents import Documents

_NOUNS = {"read_json": "record", "read_parquet": "row"}


@runs(Read)
class ReadOp(Op):
    def __init__(self, node: Read, context: BuildContext) -> None:
        self._node, self._threads = node, context.session.cores.jobs
        self._read, self._is_peek = _reader_named(node.reader), context.session.is_peek
        self._arrow: AsArrow | None = None
        self._columns_read, self._shows_columns = (
            context.columns_read,
            node.reader == "read_parquet",
        )
        self._progress: tuple[int, ReadPosition | None] = 0, None  # files read, and the next one
        self._types = (node.columns and node.columns.types) or ()  # of the file being read
        self._gives_lists = node.reader == "read_csv" and not (
            node.columns or node.options["header"]
        )
        self._noun = _NOUNS.get(node.reader, "line")
        facts = {"finds_layout": isinstance(node, ReadAsFound), "has_columns": bool(node.columns)}
        self._joiner = None if self._is_peek else joiner_for(node.reader, node.options, **facts)

    def worked_on(self) -> float:
        finished, position = self._progress
        return finished + (position.share() if position else 0)

    def feeds(self, consumer: Consumer) -> None:
        self._arrow = arrow_for(consumer, self._node, self._gives_lists, self._threads)

    def push(self, block: Block) -> Iterator[Block]:
        for files, joined in joined_runs(block, self._joiner):
            if not (joined and (founds := self._found_in(joined))):
                yield from self._one_by_one(files)
                continue
            place = JoinedLines(self._noun, files.trail, joined.starts)
            for rows, lines in founds:
                numbers = place.file_of(lines).tolist() if self._node.with_name else [0]
                names = [joined.names[number] for number in numbers]
                yield self._block(rows, names, Trail.of(place, lines, files.trail.source))
            self._progress = self._progress[0] + len(files), None

    def _found_in(self, joined: Joined) -> list[Found]:
        """Return no rows after any fault, which only the files' own reading can place."""
        # A record batch is given the name of one file.
        arrow = None if self._node.with_name else self._arrow
        try:
            founds = list(self._found_on(joined.open(), joined.names[0], arrow, is_joined=True))
        except CachepipeError:
            return []
        if self._node.with_name and any(self._typed(rows) is not rows for rows, _ in founds):
            return []
        return founds if joined.is_cut_between_files(founds) else []

    def _one_by_one(self, block: Block) -> Iterator[Block]:
        node = self._node
        for index, item in enumerate(block.items()):
            file = as_file(item, node.reader)
            place = Inside(self._noun, block.trail.slice(index, index + 1))
            finished, position = self._progress[0], ReadPosition(file, node.seeks)
            self._progress = finished, position
            with closing(self._blocks_of(file, place)) as blocks:
                for found in blocks:
                    position.passed(found.trail.runs[0][1])
                    yield found
            self._progress = finished + 1, None

    def _blocks_of(self, file: Any, place: Inside) -> Generator[Block, None, None]:
        def read() -> Generator[Block, None, None]:
            with (
                self._opened(file, place) as stream,
                closing(self._found_on(stream, file.name, self._arrow)) as founds,
            ):
                for rows, lines in founds:
                    block = self._block(
                        rows, [file.name], Trail.of(place, lines, place.file.source)
                    )
                    if self._shows_columns and (batch := block.arrow()) is not None:
                        self._columns_read.setdefault(id(self._node), empty_batch(batch.schema))
                        self._shows_columns = False
                    if len(block):
                        yield block

        if not self._node.skips:
            try:
                yield from read()
            except CachepipeError as error:
                require_tolerance(self._node.tolerance, error)  # which raises it
        elif self._is_peek:
            yield from read_whole.as_read(read, self._node, file, place)
        else:
            file = lasting(file)
            yield from read_whole.whole_or_nothing(read, self._node, file, place)

    def _typed(self, rows: list[Any] | pa.RecordBatch) -> list[Any] | pa.RecordBatch:
        return keeping_types(rows, self._types) if isinstance(rows, list) and self._arrow else rows

    def _block(self, rows: list[Any] | pa.RecordBatch, names: list[str], trail: Trail) -> Block:
        """`names` has each row's file, or the one file of them all."""
        with_name = self._node.with_name
        if isinstance(rows := self._typed(rows), list):
            return Block(list(zip(itertools.cycle(names), rows)) if with_name else rows, trail)
        if self._node.reader == "read_lines":
            return value_rows(rows, trail)
        if self._gives_lists:
            return list_rows(rows, self._arrow and self._arrow.names, trail)
        return dict_rows(rows, names[0] if with_name else None, trail)

    @contextmanager
    def _opened(self, file: Any, place: Inside) -> Iterator[BinaryIO]:
        is_text = self._node.reader != "read_parquet"
        try:
            with (
                file.open() as raw,
                inflated(raw, file.name, file.size) if is_text else nullcontext(raw) as stream,
            ):
                yield stream
        except CachepipeError as error:
            if not isinstance(file, File):  # the message names the member, but not its archive
                note_call(error, self._read, place.file.where(0))
            raise

    def _found_on(
        self, stream: BinaryIO, name: str, arrow: AsArrow | None, *, is_joined: bool = False
    ) -> Generator[Found, None, None]:
        node, options = self._node, self._node.options
        if node.reader == "read_parquet":
            yield from self._read(stream, name, threads=self._threads, **options)
        elif node.reader == "read_jsonl":
            text = {"encoding": options["encoding"], "skip": options["skip"]}
            documents = None if is_joined else self._documents()
            yield from self._read(
                stream, name, columns=node.columns, arrow=arrow, documents=documents, **text
            )
        elif node.reader == "read_csv":
            yield from self._read(stream, name, columns=node.columns, arrow=arrow, **options)
        elif node.reader == "read_lines":
            yield from found_lines(stream, name, arrow=arrow, **options)
        elif is_joined:  # each document is on a line
            yield from _reader_named("read_jsonl")(stream, name)
        else:
            yield from (Found(rows, range(1)) for rows in self._read(stream, name, **options))

    def _documents(self) -> "Documents | None":
        from cachepipe.formats.text.json_documents import Documents

        field, orient = map(self._node.options.get, ("field", "orient"))
        return None if field is None and orient is None else Documents(field, orient)


def _reader_named(name: str) -> Callable[..., Any]:
    """Only the reader that is used is imported."""
    modules = {
        "read_csv": "text.csv_rows",
        "read_jsonl": "text.json_lines",
        "read_parquet": "parquet.reader",
    }
    module = importlib.import_module(f"cachepipe.formats.{modules.get(name, 'text.lines')}")
    return getattr(module, name)  # type: ignore[no-any-return]
