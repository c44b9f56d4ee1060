"""What a pipe means. Nothing here fetches, runs a stage or calls the engine.

A pipe is described by a `nodes.Chain`: one of the `origins`, and the `stages` after it. `bind`
looks up what its key depends on, as far as the `policy` lets it, and lists the rest as unknown.
`keys` spells the key of a bound chain, and the `planner` says how it is to be run.
"""

from cachepipe import lazy_names

lazy_names.provide(
    globals(), deferred="item_replay manifests readers table_rows table_stages unknowns"
)
