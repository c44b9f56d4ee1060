"""`cachepipe verify`."""

import click

from cachepipe.cli.options import command
from cachepipe.cli.output import Report, counted, size
from cachepipe.store import Store, upkeep


@command
@click.option("--repair", is_flag=True, help="Remove damaged entries, to be built again on use.")
def verify(repair: bool) -> Report:
    """Check every byte in the cache against its record."""
    store = Store()
    verified = upkeep.verify(store, repair)
    lines = [
        f"{'removed' if fault.removed else 'damaged'}: {fault.name} "
        f"({'/'.join(fault.id)}): {fault.reason}"
        for fault in verified.faults
    ]
    sound = counted(verified.entries, "sound entry", "sound entries")
    lines.append(
        f"{sound} ({size(verified.size)}) and {len(verified.faults):,} damaged, at {store.root}"
    )
    if verified.faults and not repair:
        lines.append("`cachepipe verify --repair` removes them, and their next use builds them.")
    document = {
        "root": str(store.root),
        "sound": verified.entries,
        "size": verified.size,
        "damaged": [
            {**f.id._asdict(), "name": f.name, "reason": f.reason, "removed": f.removed}
            for f in verified.faults
        ],
    }
    return Report(document, lines, all(fault.removed for fault in verified.faults))
