"""What every build of a dataset starts with, whether its rows go into this cache or the remote."""

from collections.abc import Iterator
from contextlib import contextmanager

from cachepipe.arrow.conflicts import RowConflict
from cachepipe.engine.run import function_state
from cachepipe.engine.run.bad_items import collecting, require_tolerance
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.error_share import judged
from cachepipe.engine.run.session import Session
from cachepipe.engine.run.tally import Tally
from cachepipe.plan import program_state
from cachepipe.plan.bind import BoundDataset, outside_binding
from cachepipe.plan.nodes import Chain
from cachepipe.plan.planner import plan
from cachepipe.reads.watch import Watch
from cachepipe.store import Staging


@contextmanager
def building(
    dataset: BoundDataset, chain: Chain, session: Session
) -> Iterator[tuple[BuildContext, Staging]]:
    """Keep `prune` from the dataset's inputs. Yield a context, and the folder to write in."""
    store, name = dataset.store, dataset.target.name
    session.is_building = True
    session.claim(store, [dataset.id, *dataset.references])
    inherited = program_state.restore_parents(dataset)
    tally = Tally(chain)
    with (
        collecting(judged(dataset.target.max_errors, chain, tally)) as bad_items,
        outside_binding(),
        session.cleanup.building(dataset, has_shards=plan(chain).sharded is not None),
        function_state.building(chain) as start,
        store.building(dataset.id, name) as staging,
    ):
        staging.meta |= inherited
        watch = Watch.over(chain.functions())
        context = BuildContext(
            session, store, watch=watch, start=start, tally=tally, bad_items=bad_items
        )
        try:
            yield context, staging
        except RowConflict as conflict:
            if not dataset.target.max_errors:
                require_tolerance(chain.origin.tolerance, conflict)  # which names max_errors
            raise
