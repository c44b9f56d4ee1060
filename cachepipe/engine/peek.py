"""The first rows of a dataset that is not built, made from its pipe and stored nowhere."""

import functools
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from cachepipe.arrow.types import Shape
from cachepipe.engine.run import function_state, scheduler
from cachepipe.engine.run.bad_items import BadItems, collecting, leave_out_row
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.context import BuildContext
from cachepipe.limits import FILE_BYTES
from cachepipe.plan.bind import Target
from cachepipe.plan.nodes import Chain
from cachepipe.store import Staging
from cachepipe.table.view import View, open_view
from cachepipe.writer.row_writer import RowWriter


def cold_views(target: Target, chain: Chain, context: BuildContext) -> Generator[View, None, None]:
    """Yield the rows in pieces. Each goes through Arrow, so that it reads as stored rows do."""
    with function_state.looking(chain), closing(scheduler.run(chain, context)) as blocks:
        found = BadItems(target.max_errors)
        while True:
            with collecting(found):
                if (block := next(blocks, None)) is None:
                    return
                view = _stored(target, block, context)
            if view is not None:
                yield view


def _stored(target: Target, block: Block, context: BuildContext) -> View | None:
    lease = context.session.scratch.lease(context.store)
    staging = Staging(lease.folder, lease.folder)
    with RowWriter(staging, target.declared, FILE_BYTES.value) as writer:
        writer.leave_out = leave_out_row if target.max_errors else None
        writer.add(block.rows(), block.trail.where)
        shape = writer.finish().shape
        paths = [lease.path(lease.folder / name) for name in writer.files.facts()["parts"]]
    return _opened(paths, shape, target.name) if paths else None


def _opened(paths: list[Path], shape: Shape, name: str) -> View:
    reopen = functools.partial(_opened, paths, shape, name)
    return open_view(paths, shape, key=paths[0].parent.name, name=name, reopen=reopen)
