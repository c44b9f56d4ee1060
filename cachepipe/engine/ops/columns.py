"""A block's items by column, whatever form they are held in."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cachepipe.engine.run.blocks import Block
from cachepipe.errors import CachepipeError, did_you_mean
from cachepipe.extraction.members import Member, StreamedMember
from cachepipe.sources import File

_FILES = (File, Member, StreamedMember)


def columns_of(block: Block, stage: str) -> dict[str, list[Any]]:
    """Return the columns of Python items. A dict that lacks a key has `None` there."""
    items = list(block.items())
    first = _kind_of(items[0])
    if len(set(map(type, items))) > 1 or first == "tuple":
        for index, item in enumerate(items):
            if _kind_of(item) != first or (first == "tuple" and len(item) != len(items[0])):
                raise CachepipeError(
                    f"{stage} needs items of one shape, but {block.where(0)} is "
                    f"{_described(items[0])} and {block.where(index)} is {_described(item)}. "
                    "Convert or drop such items in an earlier stage."
                )
    if first == "file":
        return {"name": [file.name for file in items], "data": [file.read() for file in items]}
    if first == "dict":
        names = dict.fromkeys(name for item in items for name in item)
        return {name: [item.get(name) for item in items] for name in names}
    if first == "value":
        return {"value": items}
    return dict(zip(_names_of(items[0], block), map(list, zip(*items, strict=True)), strict=True))


def column_of(block: Block, name: str, stage: str) -> pa.Array | list[Any]:
    """Return one column. Every item must have it."""
    if (batch := block.arrow()) is not None:
        if name not in batch.schema.names:
            raise _no_column(name, batch.schema.names, stage, block.where(0))
        return batch.column(name)
    values = []
    for index, item in enumerate(block.items()):
        kind = _kind_of(item)
        if kind == "file":
            row = {"name": item.name, "data": item}  # a file is compared by its bytes
        elif kind == "tuple":
            row = dict(zip(_names_of(item, block), item, strict=True))
        else:
            row = item if kind == "dict" else {"value": item}
        if name not in row:
            raise _no_column(name, list(map(str, row)), stage, block.where(index))
        values.append(row[name])
    return values


def fields_by_name(block: Block, names: list[str]) -> dict[str, pa.Field]:
    return {
        slot if isinstance(slot, str) else names[slot or 0]: field
        for slot, field in block.fields.items()
        if not isinstance(slot, tuple) and (isinstance(slot, str) or (slot or 0) < len(names))
    }


def _kind_of(item: Any) -> str:
    if isinstance(item, dict | Mapping):
        return "dict"
    if isinstance(item, tuple):
        return "tuple"
    return "file" if isinstance(item, _FILES) else "value"


def _names_of(row: tuple[Any, ...], block: Block) -> tuple[str, ...]:
    names = block.names or getattr(row, "_fields", ())
    return tuple(names) if len(names) == len(row) else tuple(map(str, range(len(row))))


def _described(item: Any) -> str:
    if item is None:
        return "None"
    return f"a tuple of {len(item)}" if isinstance(item, tuple) else f"a {type(item).__name__}"


def _no_column(name: str, names: list[str], stage: str, where: str) -> CachepipeError:
    return CachepipeError(
        f"{stage} needs the column {name!r}, which {where} does not have. "
        f"{did_you_mean(name, names)}"
    )
