"""How each node runs. `base` says what an op is, and the other modules register theirs with it."""

from cachepipe.engine.ops import (  # noqa: F401
    batches,
    calls,
    concurrent,
    download,
    extract,
    group,
    join,
    manifest,
    origins,
    pack,
    place_columns,
    read,
    read_place,
    tokenize,
    unique,
)
