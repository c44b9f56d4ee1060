"""Python values as bytes that give them back exactly, with no pickle: JSON, and buffers after it.

Arrow would not do, as it stores 1 beside 2.5 as 1.0, and adds the keys that a dict lacks. A JSON
array is always a tag and its arguments, as docs/cache-format.md lists them.
"""

import array
import datetime
import decimal
import importlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cachepipe.arrow.infer import is_tensor
from cachepipe.arrow.types import ShownList

_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT = frozenset({str})
_LEAST_PACKED_FLOATS = 8  # spelling a float takes fifty times as long as copying it

_spelled = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


class Unstorable(Exception):
    """A value would not come back as it is."""


def joined(pieces: Iterable[Any]) -> bytes:
    """Put each piece's length before it."""
    parts: list[Any] = []
    for each in pieces:
        parts += len(each).to_bytes(8, "little"), each
    return b"".join(parts)


def split(data: memoryview) -> Iterator[memoryview]:
    at = 0
    while at < len(data):
        size = int.from_bytes(data[at : at + 8], "little")
        yield data[at + 8 : (at := at + 8 + size)]


class Encoder:
    """With `is_lenient`, a value may come back as the plain one that a dataset would store."""

    def __init__(self, is_lenient: bool) -> None:
        self._is_lenient = is_lenient
        self._buffers: list[Any] = []
        self.was_lenient = False  # to the last value

    def __call__(self, value: Any) -> bytes:
        self._buffers, self.was_lenient = [], False
        try:
            text = _spelled(self._plain(value)).encode("utf-8", "surrogatepass")
        except (RecursionError, ValueError, TypeError, RuntimeError) as error:
            raise Unstorable from error
        return joined([text, *self._buffers])

    def _plain(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is dict:
            if not _TEXT.issuperset(map(type, value)):
                return ["dict", *(self._plain(each) for pair in value.items() for each in pair)]
            if _SCALARS.issuperset(map(type, value.values())):
                return value
            return {key: self._plain(each) for key, each in value.items()}
        if kind is list or kind is tuple:
            kinds = set(map(type, value))
            if kind is list and len(value) >= _LEAST_PACKED_FLOATS and kinds == {float}:
                return self._with_buffer(array.array("d", value).tobytes(), "floats")
            return [kind.__name__, *(value if kinds <= _SCALARS else map(self._plain, value))]
        if kind is bytes or kind is bytearray:
            return self._with_buffer(value, kind.__name__)
        if kind is np.ndarray and value.dtype.kind in "biufcMmSU":
            return self._with_buffer(value.tobytes(), "array", value.dtype.str, *value.shape)
        if isinstance(value, np.generic) and kind.__module__ == "numpy":
            return ["scalar", self._plain(np.asarray(value))]
        return self._object(value, kind)

    def _with_buffer(self, data: Any, *tagged: Any) -> list[Any]:
        self._buffers.append(data)
        return list(tagged)

    def _object(self, value: Any, kind: type) -> Any:
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        if kind is datetime.datetime or kind is datetime.time:
            local = value.replace(tzinfo=None).isoformat()
            return [kind.__name__, local, value.fold, _zone_of(value.tzinfo)]
        if kind is datetime.timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if kind is datetime.date or kind is decimal.Decimal or kind is uuid.UUID:
            return [kind.__name__, str(value)]
        if name == "pandas.Timestamp":  # which Arrow gives for a column of nanoseconds
            return ["Timestamp", self._plain(value.to_datetime64()), _zone_of(value.tzinfo)]
        if not self._is_lenient:
            if name == "torch.Tensor" and value.is_cpu and not value.requires_grad:
                return ["tensor", self._plain(value.numpy(force=True))]
            raise Unstorable
        self.was_lenient = True
        return self._plain(_as_stored(value))


def _as_stored(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, ShownList):
        return np.asarray(value).tolist()
    if is_tensor(type(value)):
        return value.numpy(force=True)
    for kind in (list, tuple):
        if isinstance(value, kind):
            return kind(value)
    raise Unstorable


def _zone_of(zone: datetime.tzinfo | None) -> str | float | None:
    if zone is None:
        return None
    import zoneinfo

    if type(zone) is zoneinfo.ZoneInfo and zone.key:
        return zone.key
    if type(zone) is datetime.timezone:
        offset = zone.utcoffset(None)
        if zone.tzname(None) == datetime.timezone(offset).tzname(None):
            return offset.total_seconds()
    raise Unstorable


def _zone(stored: str | float | None) -> datetime.tzinfo | None:
    if stored is None:
        return None
    if isinstance(stored, str):
        import zoneinfo

        return zoneinfo.ZoneInfo(stored)
    return datetime.timezone(datetime.timedelta(seconds=stored))


def decode(data: memoryview) -> Any:
    buffers = split(data)
    return _restored(json.loads(str(next(buffers), "utf-8", "surrogatepass")), buffers)


def _restored(value: Any, buffers: Iterator[memoryview]) -> Any:
    if type(value) is dict:
        if _SCALARS.issuperset(map(type, value.values())):
            return value
        return {key: _restored(each, buffers) for key, each in value.items()}
    if type(value) is not list:
        return value
    tag, *arguments = value
    if not _SCALARS.issuperset(map(type, arguments)):
        arguments = [_restored(each, buffers) for each in arguments]
    if tag in _OF_BUFFER:
        return _OF_BUFFER[tag](next(buffers), *arguments)
    return arguments if tag == "list" else _OF_ARGUMENTS[tag](*arguments)


def _array(data: memoryview, dtype: str, *shape: int) -> Any:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _time(kind: Any) -> Callable[..., Any]:
    return lambda text, fold, zone: kind.fromisoformat(text).replace(fold=fold, tzinfo=_zone(zone))


def _timestamp(moment: np.datetime64, zone: str | float | None) -> Any:
    naive = importlib.import_module("pandas").Timestamp(moment)
    return naive if zone is None else naive.tz_localize("UTC").tz_convert(_zone(zone))


def _tensor(values: Any) -> Any:
    import torch

    return torch.from_numpy(values)


_OF_BUFFER: dict[str, Callable[..., Any]] = {
    "bytes": bytes,
    "bytearray": bytearray,
    "floats": lambda data: np.frombuffer(data, "<f8").tolist(),
    "array": _array,
}
_OF_ARGUMENTS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "scalar": lambda values: values[()],
    "datetime": _time(datetime.datetime),
    "time": _time(datetime.time),
    "timedelta": datetime.timedelta,
    "date": datetime.date.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "Timestamp": _timestamp,
    "tensor": _tensor,
}
