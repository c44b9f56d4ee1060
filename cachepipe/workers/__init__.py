"""Running functions in other processes.

An `Executor` starts tasks: `Processes` on this machine's `pool`, and `RayCluster` on Ray. Both send
the user's code through `shipping`, and get exceptions back through `failures`. A task runs in the
caller's `surroundings`: its settings and context variables.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="shipping")
