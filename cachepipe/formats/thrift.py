"""Thrift's compact protocol, as far as a Parquet file's footer and page headers need it.

A struct is a dict from a field's number to its (kind, value), and a list is (kind, values).
Integers stay in their zigzag form, in which n is 2 * n if it is not negative.
"""

from typing import Any, BinaryIO

I32 = 5
_TRUE, _FALSE, _BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 6, 7, 8, 9, 12
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15

Struct = dict[int, tuple[int, Any]]


def read_struct(stream: BinaryIO) -> Struct:
    fields: Struct = {}
    number = 0
    while header := stream.read(1)[0]:
        step, kind = divmod(header, 16)
        number = number + step if step else _read_varint(stream) // 2
        # A field that is a boolean has its value in its kind.
        fields[number] = kind, None if kind in (_TRUE, _FALSE) else _read(stream, kind)
    return fields


def _read(stream: BinaryIO, kind: int) -> Any:
    if kind in (_I16, I32, _I64):
        return _read_varint(stream)
    if kind == _STRUCT:
        return read_struct(stream)
    if kind == _LIST:
        count, inner = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == _LONG_LIST else count
        return inner, [_read(stream, inner) for _ in range(count)]
    return stream.read(_read_varint(stream) if kind == _BINARY else _WIDTHS[kind])


def _read_varint(stream: BinaryIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift


def write_struct(out: bytearray, fields: Struct) -> None:
    for number, (kind, value) in fields.items():
        out.append(kind)
        _write_varint(out, 2 * number)
        if value is not None:
            _write(out, kind, value)
    out.append(0)


def _write(out: bytearray, kind: int, value: Any) -> None:
    if kind == _STRUCT:
        write_struct(out, value)
    elif kind == _LIST:
        inner, items = value
        out.append(_LONG_LIST * 16 + inner)
        _write_varint(out, len(items))
        for item in items:
            _write(out, inner, item)
    elif isinstance(value, int):
        _write_varint(out, value)
    else:
        if kind == _BINARY:
            _write_varint(out, len(value))
        out += value


def _write_varint(out: bytearray, number: int) -> None:
    while number >= 128:
        out.append(number % 128 + 128)
        number >>= 7
    out.append(number)
