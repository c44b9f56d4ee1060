"""Several datasets as one, in given shares."""

from collections.abc import Iterable, Mapping

from cachepipe.errors import whole_number
from cachepipe.pipe.dataset import Dataset, cached_of, concat, marked, view_of
from cachepipe.table.order.epoch import DRAWN
from cachepipe.table.order.shares import (
    checked_weights,
    counts_for,
    interleaving,
    passes_and_sample,
)


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float],
    *,
    length: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Return a view of the datasets' rows in the given shares, evenly interleaved.

    Each dataset gives its share to within a row: as many whole passes as fit and then a seeded
    random subset, all in its own order. Shuffling is the loader's job. No row is read or copied.

    Args:
        datasets: Datasets that have the same columns.
        weights: One number for each dataset. Only their ratios count.
        length: The number of rows. By default it is that of all the datasets together.
        seed: Chooses the subsets.

    Example:
        >>> web, books = Dataset.from_arrays(n=[1, 2, 3, 4]), Dataset.from_arrays(n=[-1])
        >>> mix([web, books], [2, 1], length=6).to_numpy("n").tolist()
        [1, -1, 2, 3, -1, 4]
    """
    example = "mix([a, b], [0.7, 0.3])"
    listed = [] if isinstance(datasets, Dataset | Mapping) else list(datasets)
    if not listed:
        raise ValueError(f"mix takes a list of one or more datasets, as in {example}.")
    for dataset in listed:
        if not isinstance(dataset, Dataset):
            raise TypeError(f"mix takes datasets, not {type(dataset).__name__}.")
        if cached_of(dataset) is None:
            view_of(dataset).refuse_if_streamed(
                "mix",
                "Give each dataset to cachepipe.torch.as_node, and the nodes to torchdata's "
                "MultiNodeWeightedSampler.",
            )
    shares, seed = checked_weights("weights", weights, example), whole_number("seed", seed)
    if len(shares) != len(listed):
        raise ValueError(
            f"mix needs one weight for each dataset, not {len(shares)} for {len(listed)}."
        )
    total = sum(map(len, listed)) if length is None else whole_number("length", length)
    counts, chosen = counts_for(shares, total), []
    for at, (dataset, count) in enumerate(zip(listed, counts, strict=True)):
        if count and not len(dataset):
            raise ValueError(
                f"datasets[{at}] is empty, so it cannot give its {count:,} of the {total:,} rows. "
                "Leave it out, or give it the weight 0."
            )
        rows = dataset.select(passes_and_sample(len(dataset), count, seed, at))
        is_sampled = count and count % len(dataset)
        chosen.append(marked(rows, DRAWN) if is_sampled else rows)
    return concat(chosen).select(interleaving(counts))
