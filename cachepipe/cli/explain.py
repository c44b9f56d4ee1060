"""`cachepipe explain`."""

import textwrap
from typing import Any

from cachepipe.cli.options import command
from cachepipe.cli.output import Report
from cachepipe.cli.selection import Selection, Stopped, names_datasets
from cachepipe.pipe.cached_dataset import CachedDataset
from cachepipe.pipe.explain import explain as explanation_of


@command
@names_datasets
def explain(selection: Selection) -> Report:
    """Say whether datasets are warm, what has changed if not, and how they would be built.

    It builds, fetches and writes nothing.
    """
    datasets = list(map(_explained, selection.cached_datasets()))
    text = "\n\n".join(str(dataset["explanation"]) for dataset in datasets)
    return Report({"datasets": datasets}, text.split("\n"))


def _explained(each: CachedDataset | Stopped) -> dict[str, Any]:
    if not isinstance(each, Stopped):
        return {"name": each.name, "warm": each.is_warm(), "explanation": explanation_of(each)}
    text = f"{each.name} is cold. {each.reason} The rest can be told once that is warm."
    if isinstance(parent := each.at.dataset, CachedDataset):
        text += "\n" + textwrap.indent(explanation_of(parent), "  ")
    return {"name": each.name, "warm": False, "explanation": text}
