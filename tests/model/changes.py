"""What a step may change. Each returns False if the world has nothing for it to change."""

import os
from pathlib import Path

from tests.model.drawing import add_piece, draw_definition
from tests.model.programs import STAGES

CHANGES = {}
# These are drawn three times as often as the others, since a stale hit shows only after an edit.
EDITS = ["add a source", "remove a source", "edit a row", "edit a number", "edit a manifest"]
EDITS += ["edit max errors"]  # which seldom applies
MOST_DATASETS = 4


def change(fn):
    CHANGES[fn.__name__.replace("_", " ")] = fn
    return fn


def change_of_sources(fn):
    """Register a function that takes a corpus and one of its sources' positions.

    It returns the new list of sources.
    """

    def apply(world):
        corpus = world.rng.choice(world.corpora)
        at = world.rng.randrange(len(corpus.sources))
        sources = fn(world, corpus, list(corpus.sources), at)
        if not sources or sources == corpus.sources:
            return False
        corpus.become(sources)
        world.log(f"{corpus.name} is now {[s.file.name for s in sources]}, changed at {at}")
        return True

    CHANGES[fn.__name__.replace("_", " ")] = apply
    return fn


@change
def add_a_dataset(world):
    if len(world.definitions) == MOST_DATASETS:  # no other is made from the last
        del world.expected[world.definitions.pop().name]
    draw_definition(world)


@change_of_sources
def add_a_source(world, corpus, sources, at):
    sources.insert(at + world.rng.randrange(2), corpus.draw_source(world.rng, world.large))
    return sources


@change_of_sources
def remove_a_source(world, corpus, sources, at):
    return sources[:at] + sources[at + 1 :]


@change_of_sources
def reorder_the_sources(world, corpus, sources, at):
    return corpus.place != "glob" and world.rng.sample(sources, len(sources))


@change_of_sources
def list_a_source_twice(world, corpus, sources, at):
    return corpus.place != "glob" and [*sources, sources[at]]


def _replacing(sources, new):
    return [new if source.stem == new.stem else source for source in sources]


@change_of_sources
def rewrite_a_source(world, corpus, sources, at):
    return _replacing(sources, corpus.draw_source(world.rng, world.large, sources[at].stem))


@change_of_sources
def go_back_to_earlier_sources(world, corpus, sources, at):
    return world.rng.choice(corpus.history)


@change
def edit_a_row(world):
    """Change one digit. Most files keep their size, and local ones also their times."""
    corpus = world.rng.choice(world.corpora)
    source = world.rng.choice(corpus.sources)
    stem, records = world.rng.choice(list(source.parts.items()))
    if not records:
        return False
    at = world.rng.randrange(len(records))
    edited = [*records[:at], {**records[at], "id": records[at]["id"] ^ 1}, *records[at + 1 :]]
    times = {path: path.stat() for path in Path(corpus.name).rglob("*")}
    new = corpus.source_of(source.stem, source.parts | {stem: edited})
    corpus.become(_replacing(corpus.sources, new))
    for path, stat in times.items():
        if path.stat().st_mtime_ns != stat.st_mtime_ns:
            os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    world.log(f"row {at} of {stem} in {corpus.name}")
    return True


@change
def edit_a_manifest(world):
    corpora = [each.corpus for each in world.definitions if "Manifest" in each.origin]
    if not corpora:
        return False
    corpus = world.rng.choice(corpora)
    corpus.manifest_salt = world.rng.randrange(1000)
    corpus.write_manifest()
    world.log(f"{corpus.name}.list")
    return True


@change
def edit_a_number(world):
    pieces = [piece for each in world.definitions for piece in each.pieces if "$k" in piece.code]
    if not pieces:
        return False
    piece = world.rng.choice(pieces)
    piece.value = world.rng.choice([value for value in range(1, 5) if value != piece.value])
    world.log(f"the {piece.holder} {piece.name} is now {piece.value}, in {piece.code}")
    return True


@change
def edit_an_operator(world):
    swaps = [
        (" != ", " == "),
        (" == 0", " != 0"),
        (" > ", " <= "),
        (" <= ", " > "),
        (" * 2", " + 2"),
    ]
    pieces = [piece for each in world.definitions for piece in each.pieces]
    edits = [(piece, *swap) for piece in pieces for swap in swaps if swap[0] in piece.code]
    if not edits:
        return False
    piece, old, new = world.rng.choice(edits)
    piece.code = piece.code.replace(old, new)
    world.log(piece.code)
    return True


@change
def edit_max_errors(world):
    definitions = [each for each in world.definitions if each.may_have_bad_items()]
    if not definitions:
        return False
    definition = world.rng.choice(definitions)
    errors = getattr(world.expected[definition.name], "errors", 99)
    definition.max_errors = world.rng.choice([errors, errors, max(errors - 1, 0), 1.0])
    world.log(definition.code().strip())
    return True


@change
def add_a_stage(world):
    definition = world.rng.choice(world.definitions)
    add_piece(world, definition, STAGES)
    world.log(definition.code().strip())


@change
def remove_a_stage(world):
    definition = world.rng.choice(world.definitions)
    if not definition.pieces:
        return False
    del definition.pieces[world.rng.randrange(len(definition.pieces))]
    world.log(definition.code().strip())
    return True


def _prune_arguments(world):
    choices = [[], ["--superseded"], ["--before", "0h"], ["--max-size", "20kB"]]
    named = [[f"program.py:{name}"] for name in world.sound()]
    return world.rng.choice(choices + named + [["--superseded", *name] for name in named[:1]])


@change
def prune(world):
    world.held.clear()
    assert not world.run("prune", *_prune_arguments(world))["failures"]


@change
def kill_a_prune(world):
    world.held.clear()
    world.kill("prune", *_prune_arguments(world), within=15)


@change
def damage_and_repair(world):
    """Flip a bit in a dataset's rows, which `verify` must find."""
    world.held.clear()
    folders = sorted(each["path"] for each in world.run("ls")["datasets"])
    paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.arrow"))]
    if not paths:
        return
    path = paths[int(world.rng.random() * len(paths))]
    path.chmod(0o644)
    with path.open("r+b") as file:
        at = file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 4]))
    world.log(f"byte {at} of {path}")
    assert world.run("verify", statuses=[1])["damaged"]
    world.run("verify", "--repair", statuses=[0, 1])
