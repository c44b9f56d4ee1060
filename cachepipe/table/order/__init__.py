"""Seeded choices of rows: the order of an epoch, and the shares of a split or a mix."""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="epoch")
