"""`cachepipe verify`."""

import click

from cachepipe.cli.builds import chosen
from cachepipe.cli.ls import fault_facts, foreign_lines
from cachepipe.cli.options import command
from cachepipe.cli.output import Report, counted, size
from cachepipe.store import Store
from cachepipe.store.upkeep import maintenance
from cachepipe.store.upkeep.inventory import named_records


@command
@click.argument("words", metavar="[NAME[@KEY]]...", nargs=-1)
@click.option("--repair", is_flag=True, help="Remove damaged entries, to be built again on use.")
def verify(words: tuple[str, ...], repair: bool) -> Report:
    """Check every byte in the cache, or in the builds named, against its record."""
    store = Store()
    only = [build.id for build in chosen(named_records(store), words)] if words else []
    verified = maintenance.verify(store, repair, only)
    damaged = [fault for fault in verified.faults if fault.is_damage]
    foreign = [fault for fault in verified.faults if not fault.is_damage]
    lines = [
        f"{'removed' if fault.removed else 'damaged'}: {fault.name} "
        f"({'/'.join(fault.id)}): {fault.reason}"
        for fault in damaged
    ]
    lines += foreign_lines(foreign)
    sound = counted(verified.entries, "sound entry", "sound entries")
    lines.append(f"{sound} ({size(verified.size)}) and {len(damaged):,} damaged, at {store.root}")
    if damaged and not repair:
        lines.append(
            "`cachepipe verify --repair` removes the damaged, and their next use builds them."
        )
    document = {
        "root": str(store.root),
        "sound": verified.entries,
        "size": verified.size,
        "damaged": [fault_facts(fault) | {"removed": fault.removed} for fault in damaged],
        "foreign": list(map(fault_facts, foreign)),
    }
    return Report(document, lines, all(fault.removed for fault in verified.faults))
