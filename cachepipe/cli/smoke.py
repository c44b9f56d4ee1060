"""`cachepipe smoke`."""

from collections import Counter
from pathlib import Path

import click

from cachepipe.cli.junit import write_junit
from cachepipe.cli.options import command, environment
from cachepipe.cli.output import Report, complain, table
from cachepipe.cli.selection import Selection, build_named, build_nothing, names_datasets
from cachepipe.cli.smoke_checks import Check, throwaway_root
from cachepipe.cli.smoke_samples import check_sample
from cachepipe.cli.smoke_sources import check_sources
from cachepipe.datasets.catalog import CATALOG


@command
@names_datasets
@click.option("--all", "everything", is_flag=True, help="Every built-in dataset.")
@click.option(
    "--sources", is_flag=True, help="Ask each URL and mirror for its first bytes instead."
)
@click.option(
    "--junit",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write the results as JUnit XML.",
)
def smoke(selection: Selection, everything: bool, sources: bool, junit: Path | None) -> Report:
    """Test datasets on their samples, or test their URLs.

    Each sample goes through all its dataset's stages, cold and then warm, with no network. The
    cache is a throwaway, which is made inside --root if that is given.
    """
    if everything == bool(selection.names or selection.configs):
        raise click.UsageError("Give either --all, or names or a config.")
    if build := next(filter(build_named, selection.names), None):
        raise click.UsageError(
            f"smoke builds from a dataset's code, and {build} is one finished build. Check its "
            f"bytes with `cachepipe verify {build}`."
        )
    if everything:
        selection = selection._replace(names=list(CATALOG))
    # `choices` imports the user's modules, which may read a dataset as they are imported.
    with throwaway_root() as root:
        if sources:
            build_nothing("list")
            checks = check_sources(selection.choices(), root, selection.sample)
        else:
            with environment(CACHEPIPE_OFFLINE="1"):
                checks = [check_sample(choice) for choice in selection.choices()]
    if junit:
        write_junit(checks, junit)

    tally = Counter(check.status for check in checks)
    has_run = len(checks) > tally["skipped"]
    if not has_run:
        complain("Nothing could be tested.")
    lines = [*_table(checks), ", ".join(f"{number} {status}" for status, number in tally.items())]
    ok = has_run and not any(check.has_failed for check in checks)
    return Report({"checks": [check._asdict() for check in checks]}, lines, ok)


def _table(checks: list[Check]) -> list[str]:
    """A detail of several lines goes below its row."""
    rows = [(c.dataset, c.status, c.name, "" if "\n" in c.detail else c.detail) for c in checks]
    heading, *laid_out = table(("dataset", "status", "tested", "detail"), rows)
    lines = [heading]
    for check, line in zip(checks, laid_out, strict=True):
        lines.append(line)
        if "\n" in check.detail:
            lines += [f"    {part}" for part in check.detail.split("\n")]
    return lines
