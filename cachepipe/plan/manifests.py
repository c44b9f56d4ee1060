"""The nodes that choose members by a manifest: one for a file, and one for a pipe of lines."""

from dataclasses import replace
from typing import Self

from cachepipe.frozen import frozen
from cachepipe.keys import Function
from cachepipe.plan.bind import Binder, bind
from cachepipe.plan.nodes import Chain, Stage, call_text
from cachepipe.sources import Source, Wanted
from cachepipe.sources.location import note_use


@frozen
class _ByManifest(Stage):
    name_fn: Function | None
    missing: str

    needs_evidence = True  # a shard depends on the members chosen, not on the rest of the manifest
    gives_plain_rows = True

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def identity(self) -> object:
        """What decides the manifest's lines."""
        raise NotImplementedError

    def __cachepipe_key__(self) -> tuple[object, ...]:
        return ("filter_by_manifest", self.identity, self.name_fn, self.missing)

    def __str__(self) -> str:
        return call_text("filter_by_manifest", self.name)

    def outline(self) -> str:
        return call_text("filter_by_manifest", self.name_fn and "...", missing=self.missing)

    def functions(self) -> list[Function]:
        return [self.name_fn] if self.name_fn else []


@frozen
class FilterByManifest(_ByManifest):
    wanted: Wanted
    encoding: str

    @property
    def name(self) -> str:
        return self.wanted.source.name

    @property
    def identity(self) -> object:
        digest = self.wanted.digest
        return digest if self.encoding == "utf-8" else (digest, self.encoding)

    def bind(self, binder: Binder) -> Self:
        note_use(self.wanted.source)
        (wanted,) = binder.resolve([self.wanted])
        return replace(self, wanted=wanted, name_fn=self.name_fn and self.name_fn.fixed())

    def outline(self) -> str:
        return super().outline() + f" in {self.encoding}" * (self.encoding != "utf-8")

    def sources(self) -> list[Source]:
        return [self.wanted.source]

    def resolved_sources(self) -> list[Wanted]:
        return [self.wanted]


@frozen
class FilterByLines(_ByManifest):
    lines: Chain
    is_bound: bool = False

    @property
    def name(self) -> str:
        return f"({self.lines.describe()})"

    @property
    def identity(self) -> object:
        return self.lines

    def bind(self, binder: Binder) -> Self:
        if self.is_bound:
            return self
        name_fn = self.name_fn and self.name_fn.fixed()
        return replace(self, lines=bind(self.lines, binder), name_fn=name_fn, is_bound=True)

    def outline(self) -> str:
        return f"{super().outline()} of {' | '.join(each.outline() for each in self.lines.walk())}"

    def sources(self) -> list[Source]:
        return self.lines.sources()

    def resolved_sources(self) -> list[Wanted]:
        return self.lines.resolved()

    def functions(self) -> list[Function]:
        return [*self.lines.functions(), *super().functions()]

    def parents(self) -> list[object]:
        return self.lines.parents()

    def other_inputs(self) -> list[tuple[str, str]]:
        pairs = (pair for node in self.lines.walk() for pair in node.other_inputs())
        return [(f"{label} of the manifest", digest) for label, digest in pairs]
