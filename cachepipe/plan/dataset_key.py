"""From a dataset's chain to its key, or to the list of what is unknown."""

from cachepipe.plan import keys
from cachepipe.plan.bind import Binder, BoundDataset, Settled, Target, bind
from cachepipe.plan.nodes import Chain
from cachepipe.plan.variants import Found, Variants


def bind_dataset(target: Target, chain: Chain, binder: Binder) -> BoundDataset:
    with binder.as_current():
        bound = bind(chain, binder)
    return dataset_of(target, bound, binder)


def dataset_of(target: Target, bound: Chain, binder: Binder) -> BoundDataset:
    """Return the dataset of a chain that `binder` has bound."""
    store, policy = binder.store, binder.policy
    plain = keys.dataset_id(target.name, bound, target.declared)
    variants = Variants.of(store, plain, bound.functions(), bound.places)
    found = Found(plain)
    if variants and not (binder.unknown or policy.by_address):
        found = variants.find(may_write=policy.may_write)
        binder.used += [variants.reference, variants.stamps]
    return BoundDataset(
        target,
        bound,
        store,
        found.id,
        references=tuple(binder.used),
        roots=tuple(sorted(binder.roots)),
        unknown=tuple(binder.unknown),
        parents=tuple(binder.parents),
        variants=variants,
        changed_reads=found.changed,
        settled=binder.settled if binder.unknown else Settled(),
    )
