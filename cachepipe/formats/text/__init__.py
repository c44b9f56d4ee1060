"""Reading lines, CSV and JSON."""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="column_types columns")
