"""What each of many CSV fields can be read as, with no digit lost.

Numbers are matched in all fields at once. A set of bits marks how far each field's match has come,
and each step moves all the marks. A field matches if a mark arrives at its end.
"""

import functools
import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from cachepipe.arrow.buffers import cuts_and_bytes, numbers_in, pieces, spans
from cachepipe.arrow.types import Array, arrow_numbers
from cachepipe.formats import bits
from cachepipe.formats.text.column_casts import text_array

# A field's traits are bits. A column has those that all its fields have.
INT, BOOL, FLOATS = 1, 2, {".": 4, ",": 8}
KINDS = 15
EMPTY = 16
NO_VALUE = 32  # it is missing or infinite, so it does not show that its column holds numbers
NO_DECIMAL_COMMA = 64  # it has no comma, or one that may group thousands, as in 1,234
ALL = 127

_BOOLS = ("true", "True", "TRUE", "false", "False", "FALSE")
_INFINITE = ("inf", "Inf", "Infinity", "-inf", "-Inf", "-Infinity")
_DIGITS_THAT_FIT = 15  # a float
_ZERO, _MINUS, _PLUS, _COMMA, _POINT, _E = b"0-+,.e"
_LOWER_CASE = 0x20


def traits_of(
    data: Array, starts: Array, ends: Array, decimals: str, missing: Sequence[str]
) -> Array:
    """Return the traits of the fields data[starts[n]:ends[n]]. Some other byte follows each."""
    found = _numbers(data, starts, ends, decimals)
    is_unknown = found == 0
    if "" in missing and is_unknown.any():
        found |= (starts == ends) * np.uint8(ALL)
        is_unknown = found == 0
    if any(word[-1:].isdigit() for word in missing):  # a number such as -999 may be missing too
        is_unknown = starts < ends
    words, their_traits = _words(decimals, tuple(missing))
    longest = np.diff(cuts_and_bytes(words)[0]).max()
    rest = np.flatnonzero(is_unknown)
    if len(rest := rest[ends[rest] - starts[rest] <= longest]):
        import pyarrow.compute as pc

        at = pc.index_in(spans(data, starts[rest], ends[rest]), words)
        is_word = numbers_in(pc.indices_nonzero(at.is_valid()), np.uint64)
        found[rest[is_word]] = their_traits[numbers_in(at, np.int32)[is_word]]
    return found


@functools.lru_cache(16)
def _words(decimals: str, missing: tuple[str, ...]) -> tuple[pa.Array, Array]:
    traits = dict.fromkeys(_BOOLS, BOOL)
    traits |= dict.fromkeys(_INFINITE, _any_float(decimals) | NO_VALUE)
    traits |= dict.fromkeys(filter(None, missing), ALL & ~EMPTY)
    return text_array(list(traits)), np.array(list(traits.values()), np.uint8)


def _any_float(decimals: str) -> int:
    return sum(FLOATS[mark] for mark in decimals) | NO_DECIMAL_COMMA


def _numbers(data: Array, starts: Array, ends: Array, decimals: str) -> Array:
    """Return the traits of the fields that are numbers, and 0 for the others.

    A leading zero or plus sign is part of a code or a phone number, and a number would drop it.
    """
    firsts = bits.at(starts, len(data))
    inside = ~bits.before(firsts)  # so that no match runs on into the next field
    digits, zeros = bits.of(data - _ZERO < 10) & inside, bits.where(data, _ZERO)
    minuses = bits.where(data, _MINUS) & inside
    signed = bits.after(firsts & minuses)
    unsigned = firsts | signed
    wholes = bits.past(unsigned & ~(zeros & bits.before(digits)), digits)
    sizes, ends = ends - starts, ends.astype(np.intp)
    is_long = sizes > _DIGITS_THAT_FIT

    letters = bits.where(data | _LOWER_CASE, _E) & inside

    def with_exponent(mantissas: Array) -> Array:
        """Return the ends of exponents of up to three digits. Those of three count as long."""
        if not (mantissas & letters).any():
            return np.zeros_like(mantissas)
        at = bits.after(mantissas & letters)
        at |= bits.after(at & (minuses | bits.where(data, _PLUS)) & inside)
        one = bits.after(at & digits)
        three = bits.after((two := bits.after(one & digits)) & digits)
        np.logical_or(is_long, bits.has(three, ends), out=is_long)
        return one | two | three

    minus_zeros = bits.after(signed & zeros) & wholes & ~bits.where(data, _POINT)
    found = bits.has(wholes & ~minus_zeros, ends) * np.uint8(INT | _any_float(decimals))
    if (others := minus_zeros | with_exponent(wholes)).any():
        found |= bits.has(others, ends) * np.uint8(_any_float(decimals))
    for mark in decimals:
        marks = (wholes | unsigned) & bits.where(data, ord(mark)) & inside
        if marks.any():
            fractions = bits.past(bits.after(marks), digits)
            trait = FLOATS[mark] | (NO_DECIMAL_COMMA if mark == "." else 0)
            found |= bits.has(fractions | with_exponent(fractions), ends) * np.uint8(trait)
    if len(commas := np.flatnonzero(found == FLOATS[","])):
        may_group = _may_group(data, starts[commas], ends[commas])
        found[commas[may_group]] |= NO_DECIMAL_COMMA
    if len(long := np.flatnonzero(is_long & (found != 0))):
        found[long] &= _exact(spans(data, starts[long], ends[long]), found[long] & INT != 0)
    return found


def _may_group(data: Array, starts: Array, ends: Array) -> Array:
    """Whether each number with a comma is like 1,234."""
    starts = starts + (data[starts] == _MINUS)
    tails = data[np.maximum(ends[:, None] - [4, 3, 2], 0)]
    is_like = (tails[:, 0] == _COMMA) & (tails[:, 1:] - _ZERO < 10).all(axis=1)
    found: Array = is_like & (data[starts] != _ZERO) & (starts + 4 < ends) & (ends <= starts + 7)
    return found


def _exact(numbers: pa.Array, is_whole: Array) -> Array:
    """Return the traits that long numbers may keep."""
    cuts, data = cuts_and_bytes(numbers)
    numbers = pieces(np.where(data == _COMMA, _POINT, data), cuts)
    floats = numbers.cast(pa.float64())
    sizes = np.abs(numbers_in(floats, np.float64))
    fits_int = is_whole & (sizes < 2**63)
    fits_float = is_whole & (sizes < 2**53)
    is_settled = fits_int & (sizes != 2**53)
    if not is_whole.all():
        import pyarrow.compute as pc

        # Most programs write the fewest digits that give the float back, as Arrow does.
        is_same = pc.equal(floats.cast(pa.string()), numbers).cast(pa.uint8())
        fits_float |= numbers_in(is_same, np.bool_) & ~is_whole
        is_settled |= fits_float
    rest = np.flatnonzero(~is_settled)
    texts = numbers.take(arrow_numbers(rest)).to_pylist()
    fits_float[rest] = list(map(_fits_float, texts))
    fits_int[rest] = list(map(_fits_int, texts))
    return np.where(fits_float, ALL, fits_int * (INT | NO_DECIMAL_COMMA)).astype(np.uint8)


def _fits_float(text: str) -> bool:
    """Whether the nearest float gives the same digits back."""
    if text.lstrip("-").isdigit():
        return len(text) < 20 and abs(int(text)) <= 2**53
    number = float(text)
    if repr(number) == text:
        return True
    exact = Decimal(text)
    rounded = f"{number:.{len(exact.as_tuple().digits) - 1}e}"
    return math.isfinite(number) and exact in (Decimal(repr(number)), Decimal(rounded))


def _fits_int(text: str) -> bool:
    return len(text) <= 20 and text.lstrip("-").isdigit() and -(2**63) <= int(text) < 2**63
