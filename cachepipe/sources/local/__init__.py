"""Files and folders on this machine, which are used where they lie.

`folders` lists them, and `files` hashes them into ledgers. `folder_source` makes one source of a
folder, and `many_files` resolves many sources at once.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="files folder_source folders")
