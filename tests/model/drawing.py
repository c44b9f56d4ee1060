"""Draws corpora and definitions from the tables, and keeps those that the oracle can judge."""

from dataclasses import replace
from string import Template

from tests.model.files import FORMATS, PACKINGS, PLACES, Corpus, can_combine
from tests.model.oracle.values import Refused, Unspecified
from tests.model.programs import HOLDERS, STAGES, VIEWS, Definition, Piece
from tests.model.records import COLUMNS, draw_records


def draw_corpus(world):
    rng = world.rng
    format = world.choose([*FORMATS, "JSON Lines", "Parquet"])
    while True:
        packing, place = world.choose([*PACKINGS, "plain"]), world.choose(PLACES)
        if can_combine(format, packing, place):
            break
    columns = sorted({"meta", *rng.sample(list(COLUMNS), rng.randint(1, 4))})
    corpus = Corpus(world.new_name("c"), format, packing, place, columns, world.server)
    corpus.become([corpus.draw_source(rng, world.large) for _ in range(rng.randint(1, 4))])
    world.corpora.append(corpus)
    world.counts.update([format, packing, place])
    world.log(f"{corpus.name} is {format}, {packing}, by {place}")
    return corpus


def from_files(world, name):
    rng = world.rng
    is_shared = world.corpora and rng.random() < 0.3
    corpus = rng.choice(world.corpora) if is_shared else draw_corpus(world)
    is_local_file = "URLs" not in corpus.place and not corpus.is_archive
    if corpus.format.is_place and is_local_file and rng.random() < 0.3:
        return Definition(name, f'load("./{corpus.name}", "train")', corpus)

    code = f"Pipe($sources).download({rng.choice(['', '', '', 'keep=False'])})"
    if corpus.is_archive:
        layouts = ["packed", "packed", "files"] + ["stream"] * corpus.format.is_text
        code += f".extract(layout={rng.choice(layouts)!r})"
        if rng.random() < 0.4:
            code += f'.filter_by_manifest(Manifest("{corpus.name}.list"))'
            world.counts["manifest"] += 1
    reader = rng.choice(corpus.format.readers).replace("$parallel", ", parallel=True")
    return Definition(name, code + reader, corpus)


def from_items(world, name):
    columns = world.rng.sample(list(COLUMNS), 3)
    return Definition(name, f"Pipe({draw_records(world.rng, world.rng.randint(3, 9), columns)})")


def from_dataset(world, name):
    return Definition(name, f"{world.rng.choice(world.sound())}()")


def draw_definition(world):
    """Add a dataset to the program."""
    rng, name = world.rng, world.new_name("d")
    origins = [from_files] * 2 + ([from_dataset] * 3 + [from_items]) * bool(world.sound())
    origin = rng.choice(origins)
    definition = replace(origin(world, name), parallel_share=rng.choice([1, 1, 1, 0.5, 0]))
    if origin is from_dataset:
        for _ in range(rng.choice([0, 1, 2])):
            add_piece(world, definition, VIEWS)
    for _ in range(rng.choice([0, 1, 2, 2, 3, 4])):
        add_piece(world, definition, STAGES)

    if rng.random() < 0.15:
        _name_json_columns(world, definition)
    world.definitions.append(definition)
    world.log(definition.code().strip())


def mend_a_refusal(world):
    """Do as an error about types advises, if there is one. Return whether that helped."""
    for definition in world.definitions:
        is_refused = isinstance(world.expected[definition.name], Refused)
        if is_refused and _name_json_columns(world, definition):
            world.log(definition.code().strip())
            return True
    return False


def _uncached(world, definition):
    outcome = world.ask_oracle(replace(definition, ending=None))
    return [] if isinstance(outcome, Exception) else list(outcome)


def _name_json_columns(world, definition):
    names = {name for row in _uncached(world, definition) if isinstance(row, dict) for name in row}
    names &= {"label", "extra", "score", "meta"}
    ending = f", json={sorted(names)}"
    if not names or isinstance(world.ask_oracle(replace(definition, ending=ending)), Exception):
        return False
    definition.ending = ending
    world.counts["json="] += 1
    return True


def add_piece(world, definition, table):
    """Append a stage or a view that suits the rows, if a few tries find one."""
    rng, rows = world.rng, _uncached(world, definition)
    if not rows:
        return
    names = list(rows[0]) if isinstance(rows[0], dict) else ["0", "1"]
    earlier = [name for name in world.sound() if int(name[1:]) < int(definition.name[1:])]
    for _ in range(12):
        entry = world.choose(table)
        if "$other" in table[entry] and not earlier:
            continue
        code = Template(table[entry]).safe_substitute(
            n=rng.randint(1, 5),
            parallel=", parallel=True" if rng.random() < definition.parallel_share else "",
            other=f"{rng.choice(earlier or [None])}()",
            length=len(rows),
            first=repr(rows[0].get("id") if isinstance(rows[0], dict) else None),
            columns=repr(rng.sample(names, rng.randint(1, len(names))))[1:-1],
        )
        holder = world.choose(HOLDERS) if "$k" in code else "literal"
        piece = Piece(code, world.new_name("k"), holder, rng.randint(1, 4))
        outcome = world.ask_oracle(replace(definition, pieces=[*definition.pieces, piece]))
        if isinstance(outcome, Unspecified):
            continue
        # An error or an empty dataset hides all else, so few of them are kept.
        if (not isinstance(outcome, Refused) and len(outcome)) or rng.random() < 0.2:
            definition.pieces.append(piece)
            world.counts.update([entry, holder])
            return
