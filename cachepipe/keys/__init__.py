"""Digests that name entries.

`address` names downloads, extractions and references, and never changes. All else gets a
`fingerprint`: `values` hashes data, `code_walk` follows the names in a function's `bytecode` as far
as installed `libraries`, and `rules` find what no name leads to. `functions` holds a user's
function together with its digest.
"""

from typing import TYPE_CHECKING

from cachepipe import lazy_names

if TYPE_CHECKING:
    from cachepipe.keys.functions import Function, key_of, versioned

__all__ = ["Function", "key_of", "versioned"]

lazy_names.provide(
    globals(), dict.fromkeys(__all__, "functions"), deferred="class_fields instructions plain_items"
)
