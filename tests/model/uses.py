"""What a step may do with the cache after its change, while some datasets are still cold.

Whether an action applies may depend on the model, but not on what the cache holds. That varies
with the timing of kills, and a seed must always give the same steps.
"""

import os
from contextlib import suppress
from dataclasses import replace

import cachepipe
from tests.model.changes import edit_a_row
from tests.model.commands import Command
from tests.model.drawing import add_piece
from tests.model.programs import VIEWS, Definition
from tests.model.reading import READS, assert_same, by_index, in_a_shuffled_epoch, in_order
from tests.model.world import elsewhere, variables

USES = {}
# These are drawn three times as often as the others.
REBUILDS = ["build each source alone", "edit each number in turn", "retry after an outage"]
REBUILDS += ["edit rows between kills"]


def use(fn):
    """Register a function that takes the name of a dataset. It returns False if it cannot apply."""
    USES[fn.__name__.replace("_", " ")] = fn
    return fn


def _definition(world, name):
    return next(each for each in world.definitions if each.name == name)


@use
def read_views(world, name):
    for _ in range(3):
        view = Definition(world.new_name("d"), f"{name}()", ending=None)
        for _ in range(world.rng.randint(0, 4)):
            add_piece(world, view, VIEWS)
        expected = world.ask_oracle(view)
        if not isinstance(expected, Exception):
            world.log(view.code().strip())
            dataset = world.make(view.name, view)
            for entry, read in READS.items():
                read(world.rng, dataset, expected)
                world.counts[entry] += 1


@use
def loop_without_a_cache(world, name):
    uncached = replace(_definition(world, name), ending=None)
    if uncached.may_have_bad_items():
        return False
    assert_same(world.make(name, uncached), world.ask_oracle(uncached))
    return True


@use
def retry_after_an_outage(world, name):
    """A build that lost more items, or too many, is mended by a retry that may be killed."""
    names = [each for each in world.sound() if "checked(" in _definition(world, each).code()]
    if not names:
        return False
    world.held.clear()
    world.run("prune", "--before", "0h")
    world.set_outage(world.rng.randrange(3))
    with suppress(ValueError):
        len(world.make(name := world.rng.choice(names)))
    world.set_outage(None)
    world.kill("warm", f"program.py:{name}", "--retry", within=20)
    world.run("warm", f"program.py:{name}", "--retry")
    return True


@use
def hold_it_open(world, name):
    """A dataset keeps its rows, though later builds share its files."""
    world.held[:] = [(world.check(name), world.expected[name])]


@use
def build_each_source_alone(world, name):
    """Its shard is taken from a dataset whose types the other sources may have widened."""
    definition = _definition(world, name)
    if not definition.has_shards() or len(sources := definition.corpus.sources) < 2:
        return False
    world.check(name)
    for chosen in [*([source] for source in sources[:3]), sources]:
        world.log(f"{definition.corpus.name} is now {[each.file.name for each in chosen]}")
        definition.corpus.become(chosen)
        world.save()
        world.check(name)
    return True


@use
def edit_each_number_in_turn(world, name):
    pieces = [piece for piece in _definition(world, name).pieces if "$k" in piece.code]
    for piece in pieces:
        world.check(name)
        piece.value = piece.value % 4 + 1
        world.log(f"the {piece.holder} {piece.name} is now {piece.value}")
        world.save()
    return bool(pieces)


@use
def edit_rows_between_kills(world, name):
    """Each build takes some results from a finished one, and some from killed ones."""
    world.check(name)
    for _ in range(2):
        if not edit_a_row(world):
            continue
        world.save()
        if name in world.sound():
            world.kill("warm", f"program.py:{name}", within=25)
    if made := world.check(name):
        with elsewhere(remote=""):
            cold = world.make(name).info
        assert _counts(cold) == _counts(made.info), "an empty cache counts otherwise"
        assert cold["key"] == made.info["key"], "an empty cache gives another key"


@use
def warm_together(world, name):
    keep, jobs = world.rng.choice(["all", "rows"]), world.rng.choice([1, 2])
    world.log(f"keep={keep!r}, jobs={jobs}")
    reports = cachepipe.warm([world.make(each) for each in world.sound()], keep=keep, jobs=jobs)
    assert [each.rows for each in reports] == [len(world.expected[n]) for n in world.sound()]


@use
def warm_by_command(world, name):
    world.run("warm", f"program.py:{name}", "--keep", world.rng.choice(["all", "rows"]))
    assert world.make(name).is_warm(), "another process's build is no hit"


@use
def kill_builders(world, name):
    cold = [each for each in world.sound() if not world.make(each).is_warm()]
    if not cold:
        world.held.clear()
        world.run("prune", "--before", "0h")
        cold = [name]
    keep = world.rng.choice(["all", "all", "rows"])
    for _ in range(3):
        world.kill("warm", *(f"program.py:{each}" for each in cold), "--keep", keep, within=40)
    assert not world.run("verify")["damaged"]


@use
def race_builders(world, name):
    """Three build at once, and one of them is killed."""
    arguments = ["warm", f"program.py:{name}"]
    doomed = Command(arguments, world.rng.randint(1, 20))
    for result in world.commands.run(doomed, Command(arguments), Command(arguments))[1:]:
        assert result.status == 0, result.output + result.errors


@use
def verify(world, name):
    world.check(name)
    assert world.run("verify")["sound"]
    assert world.make(name).is_warm(), "a dataset that was just read is cold"


def _read_from_the_remote(world, name):
    expected = world.expected[name]
    with elsewhere():
        streamed = cachepipe.Dataset.from_cache(name).stream("1GB", window=2)
        for read in (in_order, by_index, in_a_shuffled_epoch):
            read(world.rng, streamed, expected)
    with elsewhere():
        in_order(world.rng, cachepipe.Dataset.from_cache(name), expected)


@use
def push_and_stream(world, name):
    info = world.check(name).info
    with elsewhere(remote=""):
        assert _counts(world.make(name).info) == _counts(info), "an empty cache counts otherwise"
    arguments = ["push", f"program.py:{name}", "--remote", "remote"]
    if world.rng.random() < 0.5:
        world.kill(*arguments, within=10)
    world.run(*arguments)
    _read_from_the_remote(world, name)
    with elsewhere():
        assert _counts(cachepipe.Dataset.from_cache(f"{name}@{info['key']}").info) == _counts(info)


def _counts(info):
    return [(stage["rows_in"], stage["rows_out"]) for stage in info["stages"]]


@use
def read_on_another_machine(world, name):
    """Its cache lasts for the run, and the remote holds builds from before the change."""
    world.run("push", "--remote", "remote")
    with variables(root=os.path.abspath("other"), remote=os.path.abspath("remote")):
        world.check(name)


@use
def build_into_the_remote(world, name):
    if not _definition(world, name).has_shards():
        return False
    arguments = ["warm", f"program.py:{name}", "--keep", "nothing"]
    with elsewhere():
        if world.rng.random() < 0.5:
            world.kill(*arguments, within=40)
        world.run(*arguments)
    _read_from_the_remote(world, name)
    return True
