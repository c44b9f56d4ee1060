"""Digests that name entries: of data with `values`, and of users' `functions`.

A function's `fingerprint` walks its `bytecode`, stops at `libraries`, and adds what `rules` find.
"""

from cachepipe.keys.functions import Function, key_of, versioned

__all__ = ["Function", "key_of", "versioned"]
