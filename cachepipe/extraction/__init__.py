"""Archives in the cache, and the members that are chosen from them.

`unpack` writes an archive's members into an entry: their bytes into one file, the pack, and their
names into an `index`. `linking` lets a plain tar be its own pack. `members` reads them back, and
`in_place` gives a local folder's files in the same form. `manifests` stores a manifest's names, and
finds the members that it lists.
"""
