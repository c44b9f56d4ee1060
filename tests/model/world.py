"""The state of one run: its files and its program, and what the oracle expects of them."""

import functools
import itertools
import json
import math
import os
import shutil
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cachepipe
from tests.model import seeded
from tests.model.commands import Command
from tests.model.oracle import dataset, pipe
from tests.model.oracle.values import Refused, TooManyErrors, Unspecified
from tests.model.programs import HEADER
from tests.model.reading import assert_same, in_order

ORACLE = {
    "inf": math.inf,
    "Path": Path,
    "numbering": str,
    "checked": pipe.checked,
    "concat": dataset.concat,
    "mix": dataset.mix,
    "load": pipe.load,
    "Manifest": pipe.Manifest,
    "Pipe": pipe.Pipe,
    "Source": pipe.Source,
}
# What a piece of code raises on rows that it does not suit.
UNSUITABLE = (KeyError, TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError)


class TooSlow(Unspecified):
    """The program would sleep for too long to be run."""


class World:
    def __init__(self, seed, server, commands, large, log):
        self.server, self.commands, self.large, self.log = server, commands, large, log
        self.seed = seed
        self.rng = None  # each action has its own
        self.corpora, self.definitions = [], []
        self.expected = {}  # by name: the oracle's dataset, or a Refused or an Unspecified
        self.held = []  # datasets that were opened earlier, with the rows that they had then
        self.counts = Counter()  # of the entries that were used, and of what came of them
        self._numbers = itertools.count()
        self.set_outage(None)

    def set_outage(self, remainder):
        """Make `checked` also fail for the ids that leave this remainder by 3."""
        Path("outage").unlink(missing_ok=True)
        os.symlink(str(-1 if remainder is None else remainder), "outage")

    def new_name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def choose(self, names):
        """Choose an entry of a table, preferring those that this run has used least.

        Each seed also has favourites, so that any ten seeds in a row try every entry.
        """
        names = list(names)
        period = min(len(names), 10)
        unused = [name for name in names[self.seed % period :: period] if not self.counts[name]]
        if unused and self.rng.random() < 0.7:
            return self.rng.choice(unused)
        return self.rng.choices(names, [1 / (1 + self.counts[name]) for name in names])[0]

    def source(self, *extra):
        """Write the files that the program reads, and return its code."""
        definitions = [*self.definitions, *extra]
        for piece in (piece for each in definitions for piece in each.pieces):
            path = Path(f"{piece.name}.txt")
            if piece.holder == "file" and not (
                path.exists() and path.read_text() == str(piece.value)
            ):
                path.write_text(str(piece.value))
        return "\n".join(definition.code() for definition in definitions)

    def save(self):
        """Write the program after a change, and work out what each dataset must now be."""
        Path("program.py").write_text(f"{HEADER}\n{self.source()}")
        self.expected = {}
        for definition in self.definitions:
            self.expected[definition.name] = self.ask_oracle(definition)

    def ask_oracle(self, definition):
        """Return what a definition gives, or why it gives nothing. It may use those before it."""
        files = {key: file for corpus in self.corpora for key, file in corpus.files().items()}
        facts = SimpleNamespace(
            files=files,
            shuffle=seeded.shuffle,
            split=seeded.split,
            stratify=seeded.stratify,
            mix=seeded.mix,
        )
        dataset.facts.set(facts)
        self.source(definition)
        names = ORACLE | {name: functools.partial(self._earlier, name) for name in self.expected}
        naps = []
        names["sleep"] = naps.append
        exec(definition.code(), names)
        try:
            outcome = names[definition.name]()
        except (TooManyErrors, Unspecified) as error:
            outcome = error
        except Refused as error:
            may_be_left_out = definition.may_have_bad_items() and definition.max_errors
            outcome = Unspecified(f"it may be a bad item: {error}") if may_be_left_out else error
        except UNSUITABLE as error:
            outcome = Unspecified(f"the code does not suit the rows: {error!r}")
        return outcome if sum(naps) < 1 else TooSlow()

    def _earlier(self, name):
        if isinstance(self.expected[name], TooSlow):
            raise TooSlow
        if isinstance(self.expected[name], Exception):
            raise Unspecified(f"{name} has no rows")
        return self.expected[name]

    def sound(self):
        """Return the names of the datasets that have rows to compare."""
        return [name for name, each in self.expected.items() if not isinstance(each, Exception)]

    def make(self, name, *extra):
        """Run the program afresh with cachepipe, and return what one of its functions does."""
        names = {"__name__": "program"}
        exec(compile(f"{HEADER}\n{self.source(*extra)}", "program.py", "exec"), names)
        return names[name]()

    def check(self, name):
        """Compare a dataset with the oracle's, building it if it is cold, and return it."""
        expected = self.expected[name]
        with noting(f"while checking {name}"):
            if isinstance(expected, Refused):
                self._check_refusal(name, expected)
            elif isinstance(expected, Unspecified):
                self._check_against_a_cold_build(name, expected)
            else:
                made = self.make(name)
                in_order(self.rng, made, expected)
                assert len(made.errors) == made.info["errors"] == expected.errors
                self.counts.update(compared=1, rows=len(expected), errors=expected.errors)
                return made
        return None

    def _rows_or_error(self, name):
        try:
            return list(self.make(name))
        except (cachepipe.CachepipeError, *UNSUITABLE) as error:
            return error

    def _check_refusal(self, name, reason):
        outcome = self._rows_or_error(name)
        assert isinstance(outcome, Exception), f"{reason}, but cachepipe gave {outcome[:3]}"
        if not isinstance(outcome, cachepipe.CachepipeError) and type(outcome) is not ValueError:
            raise outcome
        self.counts["refused"] += 1

    def _check_against_a_cold_build(self, name, reason):
        """Whatever the rows are, they may not depend on what the cache held before."""
        if isinstance(reason, TooSlow):
            return
        outcome = self._rows_or_error(name)
        with elsewhere(remote=""):
            cold = self._rows_or_error(name)
        if isinstance(outcome, list) and isinstance(cold, list):
            with noting(f"The oracle here is a build in an empty cache, because of {reason}"):
                assert_same(outcome, cold)
        elif isinstance(outcome, list) or isinstance(cold, list):
            raise AssertionError(f"this cache gave {outcome!r:.900}\nan empty one {cold!r:.900}")
        self.counts["unspecified"] += 1

    def run(self, *arguments, statuses=(0,)):
        """Run a command to its end, and return its JSON."""
        self.log(f"cachepipe {' '.join(arguments)}")
        (result,) = self.commands.run(Command([*arguments, "--json"]))
        assert result.status in statuses, (
            f"exit status {result.status}\n{result.output}{result.errors}"
        )
        return json.loads(result.output)

    def kill(self, *arguments, within):
        """Run a command, and kill it at one of its first `within` changes to the disk."""
        at, delay = self.rng.randint(1, within), self.rng.choice([0, 0, self.rng.random() / 300])
        (result,) = self.commands.run(Command(list(arguments), at, delay))
        outcome = "killed" if result.was_killed else "ended first"
        self.log(f"cachepipe {' '.join(arguments)}, with SIGKILL at change {at}: {outcome}")
        self.counts[outcome] += 1
        assert result.was_killed or result.status == 0, result.output + result.errors


@contextmanager
def noting(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def variables(**values):
    """Set `CACHEPIPE_` variables within a `with` block."""
    return mock.patch.dict(os.environ, {f"CACHEPIPE_{k.upper()}": v for k, v in values.items()})


def elsewhere(remote="remote"):
    """Act as a machine that has an empty cache, and by default the team's remote."""
    shutil.rmtree("empty", ignore_errors=True)
    return variables(root=os.path.abspath("empty"), remote=remote and os.path.abspath(remote))
