"""Reading stored rows.

`tables` maps a dataset's files as `columns`. A `view` picks rows of some tables, and gives them
back as Python rows, as a `batch` of columns or as Arrow. `order` says in which order to read them.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="arrays gather mapping merging ragged selection shapes")
