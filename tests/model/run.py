"""One run of the model test, which its seed decides."""

import os
import random
import warnings
from contextlib import chdir

from cachepipe import CachepipeWarning
from tests.model.changes import CHANGES, EDITS
from tests.model.drawing import draw_definition, mend_a_refusal
from tests.model.reading import in_order
from tests.model.uses import REBUILDS, USES
from tests.model.world import World, noting, variables
from tests.support.server import Server

STEPS = 10
LARGE = 1200  # rows: enough for a file to be parsed by Arrow, and to fill a batch


def run(seed, folder, commands, *, steps=STEPS, large=LARGE, echo=None):
    """Take the steps in an empty folder, and return counts of what was done.

    An error gains a note with the steps so far, and the command that replays them.
    """
    lines = []

    def log(text, indent="    "):
        lines.append("\n".join(indent + line for line in text.splitlines()))
        if echo:
            echo(lines[-1])

    file_bytes = random.Random(seed).choice([large * 4, large * 40, 2**26])
    # With 1, every result is recorded and saved at once. By default, these functions are too cheap.
    reuse = ["1", "1", "20", ""][seed % 4]
    with (
        chdir(folder),
        variables(root=os.path.abspath("cache"), file_bytes=str(file_bytes)),
        variables(reuse_microseconds=reuse),
        Server() as server,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", CachepipeWarning)
        warnings.simplefilter("error", FutureWarning)
        world = World(seed, server, commands, large, log)
        try:
            for number in range(steps):
                log(f"step {number}", indent="")
                _step(world, number)
        except Exception as error:
            replay = f"--seed {seed} --steps {number + 1} --large {large}"
            error.add_note("\n".join(["", *lines, "", f"The files are in {folder}. To replay:"]))
            error.add_note(f"    python scripts/model_test.py {replay}")
            raise
    return world.counts


def _step(world, number):
    world.rng = random.Random(f"{world.seed} {number} change")
    if len(world.definitions) < 2:
        draw_definition(world)
    elif not (world.rng.random() < 0.5 and mend_a_refusal(world)):
        _apply(world, CHANGES, often=EDITS)
    world.save()
    world.rng = random.Random(f"{world.seed} {number} use")
    if world.sound():
        _apply(world, USES, world.rng.choice(world.sound()), often=REBUILDS)

    for name in world.rng.sample(list(world.expected), len(world.expected)):
        world.check(name)
    for dataset, expected in world.held:
        with noting("while checking the dataset that was held open"):
            in_order(world.rng, dataset, expected)


def _apply(world, table, *arguments, often=()):
    while True:
        entry = world.choose([*table, *often, *often])
        world.log(" ".join([f"{entry}:", *arguments]), indent="  ")
        if table[entry](world, *arguments) is not False:
            world.counts[entry] += 1
            return
        world.log("does not apply")
