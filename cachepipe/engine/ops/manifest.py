"""Choosing an archive's members by a list of them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from cachepipe.arrow.types import Array
from cachepipe.engine.ops.base import Op, as_file, runs
from cachepipe.engine.run.blocks import Block, MemberBlock, StreamedBlock
from cachepipe.engine.run.context import BuildContext
from cachepipe.engine.run.item_locations import Inside, OneFile, Trail
from cachepipe.engine.run.scheduler import run
from cachepipe.errors import CachepipeError, warn
from cachepipe.extraction.growing import Portion
from cachepipe.extraction.manifests import (
    Lines,
    ManifestIndex,
    Selection,
    hash_names,
    lookalikes,
    write_names,
)
from cachepipe.extraction.members import INDEX, Members, decode_name, encode_name
from cachepipe.keys import key_of
from cachepipe.plan import keys
from cachepipe.plan.manifests import FilterByLines, FilterByManifest
from cachepipe.sources.net.hosts import urgently
from cachepipe.store import Staging
from cachepipe.threads import in_thread

_MISSING_SHOWN = 5
_HASH = np.dtype("<u8")


class _ManifestOp(Op):
    """Its evidence is a checksum of the names that it chose, and a hash of each name that it saw.

    With those, a later build tells whether another manifest chooses the same members, even after
    the archive was pruned.
    """

    def __init__(self, node: FilterByManifest | FilterByLines, context: BuildContext) -> None:
        from cachepipe.engine.build.miss import until_known  # most workers can do without it

        self._node, self._context = until_known(node.bind, context.binder, context.session), context
        self._loading = in_thread(self._load)  # while the first archive is fetched and extracted
        self._found: list[Array | list[int]] = []  # lines of the manifest
        # The search hash of each name that it saw, for the evidence or to explain a missing name.
        self._notes_offered = context.keeps_evidence or node.missing != "ignore"
        self._offered = bytearray()

    def _lines(self, context: BuildContext) -> Iterator[Lines]:
        raise NotImplementedError

    @property
    def _label(self) -> str:
        return self._node.name

    @functools.cached_property
    def _index(self) -> ManifestIndex:
        return self._loading.result()

    def _load(self) -> ManifestIndex:
        node, context = self._node, self._context

        def build(context: BuildContext, staging: Staging) -> None:
            write_names(self._lines(context), node.name_fn.fn if node.name_fn else None, staging)

        entry_id = keys.manifest_id(node.identity, node.name_fn)
        with urgently():  # no archive can be parsed without it
            entry = context.ensure(entry_id, self._label, build, node.functions())
        return context.session.once((entry.folder, "index"), lambda: ManifestIndex(entry))

    def push(self, block: Block) -> Iterator[Block]:
        if isinstance(block, MemberBlock):
            hashes = functools.cache(lambda: self._hashes(block.content))
            selection = self._selection(block.content, hashes)
            self._found.append(selection.lines)
            if self._notes_offered:
                self._offered += hashes()["search"].tobytes()
            yield block.take(selection.members)
            return
        line_of = self._index.line_of
        files = [as_file(item, "filter_by_manifest") for item in block.items()]
        if self._notes_offered:
            names = [encode_name(file.name) for file in files]
            self._offered += hash_names([names])["search"].tobytes()
        if kept := [index for index, file in enumerate(files) if file.name in line_of]:
            self._found.append([line_of[files[index].name] for index in kept])
            kind = StreamedBlock if block.is_fleeting else Block
            yield kind([files[index] for index in kept], block.trail.take(kept))

    def _selection(self, members: Members, hashes: Callable[[], Array]) -> Selection:
        index, extraction = self._index, members.extraction
        if not (members.is_whole and self._context.keeps_extractions):
            return index.select(hashes())

        def build(context: BuildContext, staging: Staging) -> None:
            index.select(hashes()).write(staging)
            context.inputs += [extraction.id, index.entry.id]

        entry_id = keys.selection_id(extraction.id, index.entry.id)
        earlier = self._context.store.find(entry_id)
        made = earlier and self._context.store.find(extraction.id)
        if earlier and made and earlier.created < made.created:
            # The archive was extracted again, perhaps by a release that lists other members.
            entry_id = entry_id._replace(key=key_of(entry_id.key, made.files[INDEX].checksum))
        return Selection.read(self._context.ensure(entry_id, f"by {index.entry.name}", build))

    def _hashes(self, members: Members) -> Array:
        if isinstance(of := members.extraction, Portion) and len(members) == of.starts[-1]:
            return of.hashes
        if not (members.is_whole and self._context.keeps_evidence):
            return hash_names(members.names())
        # They are needed again for the evidence, and by each of the other splits.
        key = (members.extraction.id, "hashes")
        return self._context.session.once(key, lambda: hash_names(members.names()))

    def promised(self) -> int | None:
        is_loaded = self._loading.done() and not self._loading.exception()
        return len(self._index) if is_loaded and self._node.missing == "error" else None

    def evidence(self) -> bytes:
        offered = np.sort(np.frombuffer(self._offered, _HASH))
        return self._checksum(self._lines_found()) + offered.tobytes()

    def accepts(self, evidence: bytes) -> bool:
        # Equal hashes of unequal names can only add lines here, and so make the checksum differ.
        return self._checksum(self._lines_among(evidence)) == evidence[: _HASH.itemsize]

    def count(self, evidence: bytes) -> None:
        self._found.append(self._lines_among(evidence))
        self._offered += evidence[_HASH.itemsize :]

    def _lines_among(self, evidence: bytes) -> Array:
        return self._index.candidates(np.frombuffer(evidence, _HASH)[1:])[1]

    def _lines_found(self) -> Array:
        return np.concatenate([np.empty(0, np.int64), *self._found])

    def _checksum(self, lines: Array) -> bytes:
        """It depends on the set of names at `lines`, and not on where the manifest has them."""
        lines = np.sort(lines)
        distinct = lines[np.diff(lines, prepend=-1) > 0]
        return bytes(self._index.hashes["check"][distinct].sum(keepdims=True).astype(_HASH).data)

    def finish(self) -> None:
        index, node = self._index, self._node
        if not len(index):
            raise CachepipeError(
                f"The manifest {node.name} lists no file, so no member would be chosen. "
                "Check that it is the right file, and that it was written in full."
            )
        is_absent = np.ones(len(index), bool)
        is_absent[self._lines_found()] = False
        absent = np.flatnonzero(is_absent)
        if node.missing == "ignore" or not len(absent):
            return
        names = [decode_name(index.names[line].as_py()) for line in absent[:_MISSING_SHOWN]]
        shown = list(map(repr, names))
        shown += ["..."] * (len(absent) > len(shown))
        message = (
            f"The manifest {node.name} lists {len(absent):,} of {len(index):,} files "
            f"that no archive holds: {', '.join(shown)}.{self._near_miss(names)}"
        )
        if node.missing == "error":
            raise CachepipeError(
                f"{message} Check that name_fn gives the names that filepath_fn does, "
                'or pass missing="ignore" to go without them.'
            )
        warn(message)

    def _near_miss(self, names: list[str]) -> str:
        offered = np.frombuffer(self._offered, _HASH)
        for name in names:
            for other, difference in lookalikes(name).items():
                if hash_names([[encode_name(other)]])["search"][0] in offered:
                    return (
                        f" An archive holds {other!a}, which differs from {name!a} only in "
                        f"{difference}. A name_fn can mend that, with unicodedata.normalize or "
                        "str.replace, or else save the manifest with the archive's spelling."
                    )
        return ""

    def close(self) -> None:
        self._loading.cancel()


@runs(FilterByManifest)
class _FileOp(_ManifestOp):
    _node: FilterByManifest

    def _lines(self, context: BuildContext) -> Iterator[Lines]:
        from cachepipe.formats.text.lines import read_lines

        file, start = context.fetch(self._node.wanted), 0
        place = Inside("line", Trail.of(OneFile(file.name), range(1)))
        with file.open() as stream:
            for lines in read_lines(stream, file.name, encoding=self._node.encoding):
                yield lines, Trail.of(place, range(start, start := start + len(lines))).where


@runs(FilterByLines)
class _PipeOp(_ManifestOp):
    _node: FilterByLines

    @property
    def _label(self) -> str:
        return "a pipe's lines"

    def _lines(self, context: BuildContext) -> Iterator[Lines]:
        with closing(run(self._node.lines, context)) as blocks:
            for block in blocks:
                lines = list(block.items())
                for index, line in enumerate(lines):
                    if not isinstance(line, str):
                        raise TypeError(
                            f"A Manifest takes a pipe of text lines, but {block.where(index)} is "
                            f"a {type(line).__name__}. End the pipe with read_lines(), or with a "
                            "map that gives text."
                        )
                yield lines, block.where
