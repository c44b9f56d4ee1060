"""Reading the files of a place, with the checks and the types that need all of them."""

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

from cachepipe.arrow.declared import Declared
from cachepipe.arrow.encode import with_shape, written_shape
from cachepipe.engine.ops.base import Consumer, TypesMisjudged, as_file, runs
from cachepipe.engine.ops.read import ReadOp
from cachepipe.engine.ops.read_joined import Joined, joined_runs
from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import ArrowBlock, Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import Inside, Trail
from cachepipe.errors import CachepipeError
from cachepipe.formats import bad_lines
from cachepipe.formats.found import AsArrow, Found
from cachepipe.formats.text.columns import CsvColumns
from cachepipe.keys import key_of
from cachepipe.plan.readers import TYPES_ONLY, ReadAsFound, ReadInferringTypes
from cachepipe.sources.file import file_digest
from cachepipe.threads import checkpoint

if TYPE_CHECKING:
    from cachepipe.formats.text.csv_fields import Fields
    from cachepipe.formats.text.csv_inference import Column
    from cachepipe.formats.text.csv_rows import Header
    from cachepipe.formats.text.csv_table import Table
    from cachepipe.formats.text.json_documents import Documents

_MOST_SURVEYS = 1024
_BLOCKS_FOR_A_GUESS = 4
_TYPES = {"int": "int?", ".": "float?", ",": "float?", "bool": "bool?", None: "string"}


@runs(ReadAsFound)
class AsFoundOp(ReadOp):
    def __init__(self, node: ReadAsFound, context: BuildContext) -> None:
        super().__init__(node, context)
        self._named, self._gives_evidence = node.named, node.gives_evidence
        self._unseen = set(self._named)
        self._row_count = 0
        self._has_checked = False  # whether an earlier pass has judged the files' first lines
        self._doubt = ""  # why a JSON file's one row may be a whole table

    def _found_on(
        self, stream: BinaryIO, name: str, arrow: AsArrow | None, *, is_joined: bool = False
    ) -> Generator[Found, None, None]:
        if self._node.reader == "read_csv":
            yield from self._table_rows(self._table(stream, name), arrow)
        elif self._node.reader == "read_parquet":
            options = {"columns": self._named or None, "may_lack": True, "threads": self._threads}
            yield from self._read(stream, name, **options)
        else:
            yield from super()._found_on(stream, name, arrow, is_joined=is_joined)

    def _block(self, rows: Any, names: list[str], trail: Trail) -> Block:
        self._row_count += len(rows)
        if self._unseen and len(rows):
            columns = rows if isinstance(rows, list) else [rows.schema.names]
            self._unseen.difference_update(*columns)
        block = super()._block(rows, names, trail)
        if self._node.reader != "read_parquet" or self._node.with_name or isinstance(rows, list):
            return block
        shape = written_shape(rows.schema)
        return block if shape == "dict" else ArrowBlock(with_shape(block.arrow(), shape), trail)

    def _table(self, stream: BinaryIO, name: str) -> "Table":
        from cachepipe.formats.text.csv_table import Table, TableOptions

        columns = cast(CsvColumns, self._node.columns)
        return Table(
            stream, name, TableOptions.of(self._node.options), columns, is_checked=self._has_checked
        )

    def _table_rows(self, table: "Table", arrow: AsArrow | None) -> Generator[Found, None, None]:
        self._types = table.present(cast(CsvColumns, self._node.columns).types or ())
        return table.rows(self._types, arrow)

    def _documents(self) -> "Documents":
        from cachepipe.formats.text.json_documents import Documents

        def note(message: str) -> None:
            self._doubt = message

        field, orient = map(self._node.options.get, ("field", "orient"))
        return Documents(field, orient, frozenset(self._named), note)

    def evidence(self) -> bytes:
        facts = [self._row_count, self._doubt, sorted(self._unseen)]
        return json.dumps(facts).encode() if self._gives_evidence else b""

    def count(self, evidence: bytes) -> None:
        row_count, doubt, unseen = json.loads(evidence)
        self._row_count += row_count
        self._doubt = self._doubt or doubt
        self._unseen.intersection_update(unseen)

    def finish(self) -> None:
        if self._doubt and (self._row_count == 1 or self._unseen):
            raise CachepipeError(self._doubt)
        if self._row_count and self._unseen:
            name = next(name for name in self._named if name in self._unseen)
            raise CachepipeError(
                f"No file has the column {name!r}. Check its spelling in `columns`, or load the "
                "files without `columns` to see which they have."
            )


class _Survey(NamedTuple):
    header: "Header | None"
    columns: dict[str, "Column"]


# A file's digest and name, the node's key, and whether bad lines were passed over.
_SurveyKey = tuple[str, str, str, bool]
_surveys: dict[_SurveyKey, _Survey] = {}  # the splits of a place all need the same ones


@runs(ReadInferringTypes)
class InferringOp(AsFoundOp):
    """Reads every file for its types, and then again for its rows, so that no row is held.

    If the rows go straight to the writer, only a file's start is read twice. The other rows are
    checked as they are given, and one that changes a type makes the build start over.
    """

    def __init__(self, node: ReadInferringTypes, context: BuildContext) -> None:
        super().__init__(node, context)
        self._key, self._dtype = key_of(node), node.options.get("dtype") or {}
        self._files: list[Block] = []
        self._columns: dict[str, Column] = {}
        self._first_header: Header | None = None
        self._is_for_types = self._may_guess = False
        self._misjudged = context.session.misjudged
        self._guesses: dict[_SurveyKey, _Survey] = {}  # from the starts of longer files
        self._unused: set[str] = set()  # the columns that some file leaves out while they are empty
        self._being_read: _SurveyKey

    def feeds(self, consumer: Consumer) -> None:
        super().feeds(consumer)
        is_stored = isinstance(consumer, Declared) and not (self._is_peek or self._node.skips)
        self._may_guess = is_stored and self._key not in self._misjudged

    def push(self, block: Block) -> Iterator[Block]:
        for files, joined in joined_runs(block, self._joiner):
            if not (joined and self._takes_together(files, joined)):
                for index, item in enumerate(files.items()):
                    self._take(item, files.slice(index, index + 1))
        return iter(())

    def _take(self, item: Any, one: Block) -> None:
        if isinstance(item, str) and item == TYPES_ONLY:
            self._is_for_types = True
        elif not self._is_for_types:
            file = as_file(item, self._node.reader)
            try:
                self._add_own(self._survey(file, one, skips_lines=self._node.skips))
            except CachepipeError as error:
                leave_out(self._node, error, one.trail, file)
            else:
                self._files.append(one)
        elif not all(column.is_text for column in self._columns.values()):
            with suppress(CachepipeError):  # it is reported when its own split is read
                self._add_others(self._survey(item, one))

    def _takes_together(self, files: Block, joined: Joined) -> bool:
        """Return False after any fault, and add nothing then."""
        try:
            table = self._table(joined.open(), joined.names[0])
            founds = list(self._fields_of(table))
            if not joined.is_cut_between_files(founds):
                return False
            found = self._survey_of(table, founds)
            (self._add_others if self._is_for_types else self._add_own)(found)
        except CachepipeError:
            return False
        if not self._is_for_types:
            self._files.append(files)
        return True

    def _add_others(self, survey: _Survey) -> None:
        self._add({name: survey.columns[name] for name in self._columns.keys() & survey.columns})

    def _add_own(self, survey: _Survey) -> None:
        from cachepipe.formats.text.csv_table import refuse_unlike

        self._first_header = self._first_header or survey.header
        if self._first_header and survey.header and "header" not in self._node.options:
            refuse_unlike(self._first_header, survey.header)
        self._add(survey.columns)

    def _add(self, columns: dict[str, "Column"]) -> None:
        for name, column in columns.items():
            self._columns[name] = self._columns.get(name, column).merged(column)

    def _survey_key(self, file: Any, skips_lines: bool) -> _SurveyKey:
        return file_digest(file), file.name, self._key, skips_lines

    def _survey(self, file: Any, block: Block, *, skips_lines: bool = False) -> _Survey:
        if known := _surveys.get(key := self._survey_key(file, skips_lines)):
            return known
        most = _BLOCKS_FOR_A_GUESS if self._may_guess and not self._is_for_types else None
        with self._opened(file, Inside("line", block.trail)) as stream:
            table = self._table(stream, file.name)
            with (
                closing(self._fields_of(table)) as founds,
                # Bad lines are listed when the rows are read.
                bad_lines.listening(lambda *_: None) if skips_lines else nullcontext(),
            ):
                found = self._survey_of(table, islice(founds, most))
                is_all_text = all(column.is_text for column in found.columns.values())
                is_final = is_all_text or next(founds, None) is None
        if is_final:
            _remember(key, found)
        else:
            self._guesses[key] = found
        return found

    def _fields_of(self, table: "Table") -> Generator[Found, None, None]:
        return table.rows(None, AsArrow(self._threads, is_for_survey=True))

    def _survey_of(self, table: "Table", founds: Iterable[Found]) -> _Survey:
        from cachepipe.formats.text.csv_inference import survey

        names = [name for name in table.names if not self._dtype.get(name)]
        header = table.header.names if table.header else []
        columns = survey(map(_rows_in, founds), header, names, table.decimals, table.missing)
        return _Survey(table.header, columns)

    def flush(self) -> Iterator[Block]:
        files, self._files, self._has_checked = self._files, [], True
        for block in files:
            file, *_ = block.items()  # several are small, and so were not guessed
            self._being_read = key = self._survey_key(file, self._node.skips)
            yield from super().push(block)
            if proved := self._guesses.pop(key, None):
                _remember(key, proved)

    def _table_rows(self, table: "Table", arrow: AsArrow | None) -> Generator[Found, None, None]:
        decimal, types, commas = self._node.options.get("decimal"), {}, set()
        self._unused.update(table.unused)
        for name in table.names:
            if stated := self._dtype.get(name):
                types[name] = stated
            elif (column := self._columns[name]).is_filled or name not in table.unused:
                kind = column.kind(decimal)
                types[name] = _TYPES[kind]
                commas |= {name} if kind == "," else set()
        self._types = tuple(types.items())
        return table.rows(self._types, arrow, frozenset(commas), partial(self._check, table))

    def _check(self, table: "Table", rows: "list[Any] | Fields") -> None:
        """Add rows to their file's survey, if that was a guess. They must leave all types alone."""
        from cachepipe.formats.text.csv_inference import survey

        if not ((guess := self._guesses.get(self._being_read)) and table.header):
            return
        decimal = self._node.options.get("decimal")
        names = [name for name, column in guess.columns.items() if not column.is_text]
        found = survey([rows], table.header.names, names, table.decimals, table.missing)
        for name, column in found.items():
            guess.columns[name] = guess.columns[name].merged(column)
            before = self._columns[name]
            if (after := before.merged(column)) != before:
                self._columns[name] = after
                appears = name in self._unused and after.is_filled != before.is_filled
                if appears or after.kind(decimal) != before.kind(decimal):
                    self._misjudged.add(self._key)
                    raise TypesMisjudged


def _remember(key: _SurveyKey, survey: _Survey) -> None:
    if len(_surveys) >= _MOST_SURVEYS:
        _surveys.clear()
    _surveys[key] = survey


def _rows_in(found: Found) -> Any:
    checkpoint()
    return found.rows
