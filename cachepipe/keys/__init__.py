"""Digests that name entries.

`address` names downloads, extractions and references, and never changes. All else gets a
`fingerprint`: `values` hashes data, `code_walk` follows the names in a function's `bytecode` as far
as installed `libraries`, and `rules` find what no name leads to. `functions` holds a user's
function together with its digest.
"""

from cachepipe.keys.functions import Function, key_of, versioned

__all__ = ["Function", "key_of", "versioned"]
