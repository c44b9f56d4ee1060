"""Files, a folder or a pattern as a dataset, with no config.

`contents` lists a place, and `card` reads what its README declares. From those, `layout` works out
the format and each split's files: `kinds` says which files hold rows, `splits` where each belongs,
`shards` whether any is missing, and `folders` what their folders' names add. `dataset` makes the
pipes, with `media` for images, audio and video, and `names` says what they are cached as.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="media")
