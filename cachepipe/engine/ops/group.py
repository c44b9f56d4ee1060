"""Gathering an archive's members into groups."""

import re
import reprlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cachepipe.engine.ops.base import Op, runs
from cachepipe.engine.run.bad_items import leave_out
from cachepipe.engine.run.blocks import Block
from cachepipe.engine.run.item_locations import Trail
from cachepipe.errors import CachepipeError
from cachepipe.extraction.members import Member, StreamedMember, lasting
from cachepipe.plan.table_stages import Group
from cachepipe.reads.hooks import calls_user_code
from cachepipe.tracebacks import function_name, note_call

KEY = "__key__"
_BLOCK_BYTES = 2**21
_BLOCK_GROUPS = 2048
_METADATA = re.compile(r"__[^/]*__($|/)")


class _Group(NamedTuple):
    key: Any
    members: dict[str, Any]  # by field

    @property
    def nbytes(self) -> int:
        return sum(member.size for member in self.members.values())

    def read(self) -> dict[str, Any]:
        return {KEY: self.key, **{field: each.read() for field, each in self.members.items()}}


class GroupBlock(Block):
    """Groups whose members are not read yet. A worker reads them from the cache."""

    __slots__ = ()
    content: list[_Group]
    keeps_form = True
    most_bytes_in_task = 48 * 2**20

    def items(self) -> Iterator[dict[str, Any]]:
        return map(_Group.read, self.content)

    @property
    def nbytes(self) -> int:
        return sum(group.nbytes for group in self.content)

    def rows(self) -> list[Any]:
        return list(self.items())


def cut_at_first_dot(name: str) -> tuple[str, str] | None:
    """As in WebDataset. Hidden files, metadata and names with no suffix belong to no group."""
    start = name.rfind("/") + 1
    dot = name.find(".", start)
    if dot <= start or _METADATA.match(name):
        return None
    return name[:dot], name[dot + 1 :].lower()


@runs(Group)
class GroupOp(Op):
    """Holds an archive's groups until it ends. A streamed one's are given as they end."""

    def __init__(self, node: Group, context: object) -> None:
        if node.by:
            node.by.check_environment()
        self._by: Callable[[str], Any] = node.by.fn if node.by else cut_at_first_dot
        self._archive: object = None
        self._node = node
        self._groups: dict[Any, _Group] = {}
        self._trails: list[Trail] = []  # of each group's first member
        self._given: set[Any] = set()  # the keys of a streamed archive's finished groups

    def push(self, block: Block) -> Iterator[Block]:
        firsts: list[int] = []
        for index, member in enumerate(block.items()):
            archive = (block.trail.source, _archive_of(member))
            pair = self._key_and_field(member.name, block, index)
            is_streamed = isinstance(member, StreamedMember)
            ends_group = is_streamed and pair is not None and pair[0] not in self._groups
            if archive != self._archive or ends_group:
                self._trails.append(block.trail.take(firsts))
                self._given.update(self._groups)
                if archive != self._archive:
                    self._given.clear()
                yield from self.flush()
                self._archive, firsts = archive, []
            if pair is None:
                continue
            key, field = pair
            if (group := self._groups.get(key)) is None:
                if key in self._given:
                    raise _not_adjacent(key, block.where(index))
                group = self._groups[key] = _Group(key, {})
                firsts.append(index)
            if field in group.members or field == KEY:
                raise _field_taken(group, field, block.where(index))
            group.members[field] = lasting(member) if is_streamed else member
        if firsts:
            self._trails.append(block.trail.take(firsts))

    def flush(self) -> Iterator[Block]:
        groups, trails = list(self._groups.values()), [t for t in self._trails if t.runs]
        self._groups, self._trails = {}, []
        if not groups:
            return
        whole = GroupBlock(groups, Trail.joined(trails, trails[0].source))
        if isinstance(next(iter(groups[0].members.values())), StreamedMember):
            yield Block(whole.rows(), whole.trail)  # such a member is read only once
            return
        start = size = 0
        for stop, group in enumerate(groups, 1):
            size += group.nbytes
            if size >= _BLOCK_BYTES or stop - start == _BLOCK_GROUPS or stop == len(groups):
                yield whole.slice(start, stop)
                start, size = stop, 0

    @calls_user_code
    def _key_and_field(self, name: str, block: Block, index: int) -> tuple[Any, str] | None:
        try:
            pair = self._by(name)
        except Exception as error:
            note_call(error, self._by, block.where(index))
            leave_out(self._node, error, block.trail.slice(index, index + 1), name)
            return None
        if pair is None or (isinstance(pair, tuple | list) and _is_key_and_field(pair)):
            return pair and (pair[0], pair[1])  # type: ignore[return-value]
        raise TypeError(
            f"{function_name(self._by)} returned {reprlib.repr(pair)} for {block.where(index)}. "
            "A function for group returns (key, field), where field is text, or None to skip."
        )


def _is_key_and_field(pair: Any) -> bool:
    return len(pair) == 2 and isinstance(pair[1], str) and pair[0].__hash__ is not None


def _archive_of(member: Any) -> object:
    if not isinstance(member, Member | StreamedMember):
        raise TypeError(
            f"group takes members, but was given a {type(member).__name__}. Put it after "
            'extract(). For loose files, give their folder: Pipe(["folder/"]).download().extract().'
        )
    # A member's key starts with its archive's. A streamed one's has "/position" after that.
    return str(member.__cachepipe_key__()[0]).partition("/")[0]  # type: ignore[index]


def _not_adjacent(key: Any, where: str) -> CachepipeError:
    return CachepipeError(
        f'The group {key!r} had ended when {where} came. With layout="stream", a group\'s '
        "members must follow each other. Use the default layout, or make the archive with "
        "`tar --sort=name`."
    )


def _field_taken(group: _Group, field: str, where: str) -> CachepipeError:
    holder = "its key" if field == KEY else f"member {group.members[field].name}"
    return CachepipeError(
        f"The group {group.key!r} has both {holder} and {where} for the field {field!r}. "
        "Filter one out, or give group a function that tells them apart."
    )
