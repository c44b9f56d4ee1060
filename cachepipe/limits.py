"""Bounds on what an input may ask of this machine. A `Limit` has an environment variable."""

import os

from cachepipe.errors import CachepipeError
from cachepipe.frozen import frozen_value


@frozen_value
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if not text:
            return self.default
        if not text.isdecimal() or int(text) < 1:
            raise CachepipeError(
                f"{self.variable} is {text!r}. Set it to a whole number of {self.unit}, "
                f"or unset it for the default of {self.default}."
            )
        return int(text)

    def refusal(self, subject: str) -> CachepipeError:
        return CachepipeError(
            f"{subject} is past the limit of {self.value:,} {self.unit}. "
            f"If the file is what you expect, set {self.variable} to a higher number."
        )


# Text packs 3 to 10 times and sparse arrays about 100; gzip's ceiling, a run of zeros, is 1,030.
EXPANSION = Limit("CACHEPIPE_MAX_EXPANSION", 200, "times the archive's size")
MEMBERS = Limit("CACHEPIPE_MAX_MEMBERS", 20_000_000, "members")
LINE_BYTES = Limit("CACHEPIPE_MAX_LINE_BYTES", 64 * 2**20, "bytes in one line")
SPARSENESS = Limit("CACHEPIPE_MAX_SPARSENESS", 1000, "slots for each value")
BRACE_SOURCES = Limit("CACHEPIPE_MAX_BRACE_SOURCES", 1_000_000, "sources")
TIMEOUT = Limit("CACHEPIPE_TIMEOUT", 30, "seconds of silence from a server")
FETCH_BYTES = Limit("CACHEPIPE_MAX_FETCH_BYTES", 64 * 2**20, "bytes in a file that a row names")
FILE_BYTES = Limit("CACHEPIPE_FILE_BYTES", 64 * 2**20, "bytes")
# About twenty times what it takes to record an item's result.
REUSE_MICROSECONDS = Limit("CACHEPIPE_REUSE_MICROSECONDS", 400, "microseconds")

DOWNLOADS_AT_ONCE = 8
