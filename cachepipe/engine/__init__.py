"""The only package that starts build work. A hit never imports it.

`build.miss` is the way in for a dataset, and `run.inputs.items` for a pipe that is iterated. Both
use the scheduler in `run`, which pushes blocks through the `ops` of a chain's nodes.
"""

from cachepipe.engine import ops  # noqa: F401 - each op registers itself with the scheduler
