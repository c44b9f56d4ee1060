"""Who is building or using an entry. No result depends on these."""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="file_holds owner")
