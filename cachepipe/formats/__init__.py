"""From bytes to members, lines and rows. Nothing here knows of the cache.

`archives` reads tar and zip, through `compression`. `text` reads lines, CSV and JSON from `chunks`
of whole lines: Python defines the rows and the errors, and Arrow takes the chunks that it reads in
just the same way. `parquet` is always Arrow.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="chunks")
