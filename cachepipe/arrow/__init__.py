"""Python values as Arrow, and back.

`encode` makes record batches of rows, with types from `infer` or `typed`. `schema` and `widening`
find the types that hold several batches, `cast` converts to them, and `decode` gives the rows back.
"""

from cachepipe import lazy_names

lazy_names.provide(
    globals(),
    deferred="cast decode encode features files json_exchange labels passed_on token_ids",
)
