"""Getting one file's bytes from one location.

`transfer` repeats an `attempt` until a `partial` download is whole. `stream` does the same and
keeps nothing. An attempt may use `ranges`, within the connections that `hosts` allows. `http` and
`fsspec_files` make its requests, in the terms of `transport`. `remote_folders` lists files.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="commits pages transport")
