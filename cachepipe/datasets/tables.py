"""The recipe for tab-separated files whose rows are a choice of their fields."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from cachepipe.datasets.request import Request
from cachepipe.errors import CachepipeError
from cachepipe.keys import versioned
from cachepipe.pipe import Pipe

# A field's position, and what it holds: a key of _CONVERTERS, or class names in label order.
Field = tuple[int, str | tuple[str, ...]]

_QUOTE_MINIMAL, _QUOTE_NONE = 0, 3  # the csv module's, which a warm start need not import
_CONVERTERS: dict[str, Any] = {
    "int": int,
    "float": float,
    "text": str,
    "stripped": str.strip,
    "lines": lambda text: text.replace("\r\n", "\n").replace("\r", "\n"),
}


class Table(NamedTuple):
    fields: tuple[Field, ...]
    members: Mapping[str, str] | None = None  # by split, where the files come in an archive
    test_fields: tuple[Field, ...] | None = None  # where the test split's differ
    header: bool = True
    quoted: bool = False
    no_label: str | None = None  # rows whose first field is this are left out

    def recipe(self, request: Request) -> Pipe:
        file = request.download()
        if self.members:
            file = request.member(file, self.members[request.split], self.members.values())
        rows = file.read_csv(
            skip=int(self.header),
            delimiter="\t",
            quoting=_QUOTE_MINIMAL if self.quoted else _QUOTE_NONE,
            strict=False,  # the published files' stray quotes are read as torchtext reads them
            with_name=True,
        )
        if self.no_label:
            rows = rows.filter(partial(has_label, self.no_label))
        fields = self.test_fields if self.test_fields and request.split == "test" else self.fields
        return rows.map(partial(pick_fields, fields))


@versioned("tables.has_label", 1)
def has_label(no_label: str, named_row: tuple[str, list[str]]) -> bool:
    return named_row[1][0] != no_label


@versioned("tables.pick_fields", 1)
def pick_fields(fields: tuple[Field, ...], named_row: tuple[str, list[str]]) -> tuple[Any, ...]:
    name, row = named_row
    values = []
    for position, kind in fields:
        try:
            text = row[position]
            values.append(_CONVERTERS[kind](text) if isinstance(kind, str) else kind.index(text))
        except (IndexError, ValueError):
            expected = kind if isinstance(kind, str) else " or ".join(kind)
            raise CachepipeError(
                f"{name}: expected {expected} as field {position + 1} "
                f"of the row that starts {'<TAB>'.join(row)[:80]!r}. "
                "The file must have this dataset's own columns, separated by tabs."
            ) from None
    return tuple(values)
