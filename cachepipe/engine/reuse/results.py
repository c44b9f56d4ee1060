"""A table of what a run made of some units, by their keys. See docs/cache-format.md."""

import base64
import functools
import hashlib
import json
import zlib
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cachepipe.arrow import encodings
from cachepipe.arrow.decode import batch_rows
from cachepipe.arrow.passed_on import Fields, Slot
from cachepipe.arrow.schema import conform
from cachepipe.arrow.types import Array
from cachepipe.engine.reuse import values
from cachepipe.engine.reuse.stored_rows import StoredRows
from cachepipe.engine.run.blocks import Block
from cachepipe.reads.sealing import sealed, unsealed
from cachepipe.reads.uses import Use
from cachepipe.store import EntryId

TABLE, VALUES = "table.bin", "values.bin"  # the files of a `results` entry
KEY = np.dtype("S16")
_DIGITS_OF_A_FILE = 16  # of its digest, which is compared only with that file's own

Rows = Any  # a list, or a record batch


class Layout(NamedTuple):
    """What a block says of its rows, beside their values."""

    is_arrow: bool
    schema: bytes  # of the record batch, or of the fields that Python rows pass on
    slots: tuple[Slot, ...] = ()  # of those fields
    names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, block: Block, batch: pa.RecordBatch | None) -> "Layout":
        if batch is not None:
            return cls(True, batch.schema.serialize().to_pybytes())
        fields = block.fields
        schema = pa.schema(fields.values()).serialize().to_pybytes() if fields else b""
        return cls(False, schema, tuple(fields), block.names)

    @property
    def fields(self) -> Fields:
        return dict(zip(self.slots, _schema_of(self.schema), strict=True)) if self.slots else {}

    @property
    def has_dictionary(self) -> bool:
        return self.is_arrow and _has_dictionary(self.schema)

    def encode(self, rows: Rows, encoder: values.Encoder) -> Any:
        if not self.is_arrow:
            return encoder(rows)
        assert not isinstance(rows, list)
        return encodings.serialized(rows) if self.has_dictionary else rows.serialize()

    def decode(self, data: memoryview) -> Rows:
        if not self.is_arrow:
            return values.decode(data)
        copy = pa.allocate_buffer(len(data))  # Arrow wants its buffers aligned
        memoryview(copy).cast("B")[:] = data
        if self.has_dictionary:
            batch = encodings.deserialized(copy)
        else:
            batch = pa.ipc.read_record_batch(copy, _schema_of(self.schema))
        batch.validate(full=True)  # it may come from a remote, and Arrow would trust its offsets
        return batch

    def of_stored(self, batch: pa.RecordBatch) -> Rows:
        """Return a dataset's rows in this layout."""
        if not self.is_arrow:
            return batch_rows(batch)
        schema = _schema_of(self.schema)
        return conform(batch.select(schema.names), schema)


@functools.lru_cache(maxsize=256)
def _schema_of(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


@functools.lru_cache(maxsize=256)
def _has_dictionary(serialized: bytes) -> bool:
    return encodings.has_dictionary(_schema_of(serialized))


class Form(NamedTuple):
    """All of a result but its values. Most results of a run have the same."""

    counts: tuple[int, ...]  # of the items that each stage gave
    parts: tuple[tuple[Layout, int], ...]  # its rows, by layout. A run of filters has none
    positions: tuple[
        int, ...
    ]  # of a batch's rows among those first made of it, unless they are all
    is_lenient: bool  # see `values.Encoder`
    own: frozenset[Use]  # what its own calls read
    shared: frozenset[Use]  # what other calls read, and may have left in memory
    numbers: tuple[tuple[Any, str], ...] = ()  # see `with_numbers`


class Result(NamedTuple):
    key: bytes
    form: Form
    value: Any  # its bytes, or None if its rows are in the dataset,
    row: int = 0  # from this one


class Results:
    """The table is in memory. Its values, and the rows that it points at, are read on demand.

    In `rows`, a negative number n means the value at the offset -1 - n.
    """

    def __init__(self, keys: Array, numbers: Array, rows: Array, forms: list[Form]) -> None:
        self.keys, self.numbers, self.rows, self.forms = keys, numbers, rows, forms
        self.facts: dict[str, Any] = {}
        self.values: Callable[[], Any] = bytes
        self.stored_rows: StoredRows | None = None
        self.journal: EntryId | None = None  # the entry, if a pass left it before its end

    @property
    def seconds(self) -> list[float]:
        """What each stage took for one unit."""
        return self.facts["seconds"]  # type: ignore[no-any-return]

    @classmethod
    def of(cls, results: Iterable[Result], write: Callable[[Any], object]) -> "Results":
        """Return the table of some results, whose values are given to `write`."""
        keys, numbers, rows, size = bytearray(), array("I"), array("q"), 0
        forms: dict[Form, int] = {}
        held: list[Any] = []
        written = 0
        for key, form, value, row in results:
            keys += key
            numbers.append(forms.setdefault(form, len(forms)))
            rows.append(row if value is None else -1 - size)
            if value is not None:
                held.append(value)
                if (size := size + 8 + len(value)) - written > 2**22:
                    write(values.joined(held))
                    held, written = [], size
        write(values.joined(held))
        return cls(np.frombuffer(keys, KEY), np.array(numbers), np.array(rows), list(forms))

    def to_bytes(self, run: str) -> bytes:
        """The key of its run seals the forms, which name the files that calls read."""
        columns = np.concatenate([np.diff(self.numbers.astype("<i8"), prepend=0), self._steps()])
        forms = json.dumps(_listed(self.forms), separators=(",", ":")).encode()
        packed = sealed(run, zlib.compress(values.joined([forms, columns.tobytes()]), 1))
        facts = json.dumps(self.facts | {"run": name_of(run)}, separators=(",", ":")).encode()
        return values.joined([facts, self.keys.tobytes(), packed])

    def _steps(self) -> Array:
        return np.diff(self.rows.astype("<i8"), prepend=0)

    @staticmethod
    def facts_in(table: memoryview) -> dict[str, Any]:
        return json.loads(bytes(next(values.split(table))))  # type: ignore[no-any-return]

    @classmethod
    def from_bytes(cls, table: memoryview, run: str) -> "Results":
        facts, keys, packed = values.split(table)
        forms, columns = values.split(memoryview(zlib.decompress(unsealed(run, bytes(packed)))))
        numbers, rows = np.frombuffer(columns, "<i8").reshape(2, len(keys) // 16).cumsum(axis=1)
        results = cls(np.frombuffer(bytes(keys), KEY), numbers, rows, _forms_in(bytes(forms)))
        results.facts = json.loads(bytes(facts))
        return results

    def forms_at(self, positions: Array) -> list[Form]:
        return list(map(self.forms.__getitem__, self.numbers[positions].tolist()))

    def values_at(self, positions: Array) -> list[memoryview | None]:
        rows = self.rows[positions].tolist()
        data = memoryview(self.values() if min(rows) < 0 else b"").cast("B")
        return [None if row >= 0 else next(values.split(data[-1 - row :])) for row in rows]

    def parts_at(self, positions: Array) -> list[list[Rows]]:
        """Return the rows of each result, as new objects."""
        forms, rows = self.forms_at(positions), self.rows[positions].tolist()
        parts = parts_in(self.stored_rows, forms, [row if row >= 0 else None for row in rows])
        for at, value in enumerate(self.values_at(positions)):
            if value is not None:
                pieces = zip(forms[at].parts, values.split(value), strict=True)
                parts[at] = [layout.decode(data) for (layout, _), data in pieces]
        return parts


def name_of(run: str) -> str:
    """Return what a table shows of its run's key."""
    return hashlib.sha256(run.encode()).hexdigest()[:32]


def parts_in(
    stored: StoredRows | None, forms: Sequence[Form], starts: Sequence[int | None]
) -> list[list[Rows]]:
    """Read results of these forms from a dataset's rows. One with no start gets no parts."""
    wanted: dict[Layout, list[int]] = {}
    for form, start in zip(forms, starts, strict=True):
        for layout, count in form.parts if start is not None else ():
            assert start is not None
            wanted.setdefault(layout, []).extend(range(start, start := start + count))
    read: dict[Layout, Rows] = {}
    for layout, rows in wanted.items():
        assert stored is not None
        read[layout] = layout.of_stored(stored.take(np.array(rows, np.int64)))
    taken = dict.fromkeys(read, 0)
    all_parts: list[list[Rows]] = []
    for form, start in zip(forms, starts, strict=True):
        all_parts.append(parts := [])
        for layout, count in form.parts if start is not None else ():
            first = taken[layout]
            taken[layout] = first + count
            rows = read[layout][first : first + count]
            parts.append(with_numbers(rows, form.numbers) if form.numbers else rows)
    return all_parts


def with_numbers(rows: list[Any], numbers: Iterable[tuple[Any, str]]) -> list[Any]:
    """Give some columns of a dataset's rows the types of number that they went in as.

    A column is a key, a position, or None for the whole row. A type is "int" or a NumPy dtype.
    """
    for slot, name in numbers:
        kind = int if name == "int" else np.dtype(name).type
        if slot is None:
            rows = list(map(kind, rows))
        elif isinstance(slot, str):
            rows = [{**row, slot: kind(row[slot])} for row in rows]
        else:
            rows = [(*row[:slot], kind(row[slot]), *row[slot + 1 :]) for row in rows]
    return rows


def _listed(forms: list[Form]) -> dict[str, Any]:
    layouts: dict[Layout, int] = {}
    shared: dict[frozenset[Use], int] = {}
    listed = [
        form._replace(
            parts=[(layouts.setdefault(each, len(layouts)), count) for each, count in form.parts],  # type: ignore[arg-type]
            own=sorted((*use[:2], use.digest[:_DIGITS_OF_A_FILE]) for use in form.own),  # type: ignore[arg-type]
            shared=shared.setdefault(form.shared, len(shared)),  # type: ignore[arg-type]
        )
        for form in forms
    ]
    spelled = [(each[0], base64.b64encode(each.schema).decode(), *each[2:]) for each in layouts]
    return {"layouts": spelled, "shared": list(map(sorted, shared)), "forms": listed}


def _forms_in(text: bytes) -> list[Form]:
    def uses(each: list[list[str]]) -> frozenset[Use]:
        return frozenset(Use(*use) for use in each)

    def tupled(value: Any) -> Any:
        return tuple(map(tupled, value)) if isinstance(value, list) else value

    listed = json.loads(text)
    layouts = [
        Layout(is_arrow, base64.b64decode(schema), tupled(slots), tupled(names))
        for is_arrow, schema, slots, names in listed["layouts"]
    ]
    shared = list(map(uses, listed["shared"]))
    return [
        Form(
            tuple(counts),
            tuple((layouts[layout], count) for layout, count in parts),
            tuple(positions),
            is_lenient,
            uses(own),
            shared[group],
            tupled(numbers),
        )
        for counts, parts, positions, is_lenient, own, group, numbers in listed["forms"]
    ]
