"""What users' functions read while they run, which no fingerprint of their code can know.

`hooks` marks where those functions are called. During a build, `watch` gives each task an
`observer`, which hears of files in two ways. `events` reports what Python opens, lists and tests,
and the child processes that it starts. `calls` reports the `names` that the user's code passes to
libraries, by running `twins` of the functions that are `reachable`, or `aliases` where their source
is lost. The observer asks `stack` who is behind each, leaves out what is `ignored`, and adds what
may still be in `memory`. The result is a `record.Reads`. `digests` hashes a file only when it has
changed, and `plan.variants` publishes the rows under a key that holds those digests.
"""

from cachepipe import lazy_names

lazy_names.provide(globals(), deferred="record sealing")
