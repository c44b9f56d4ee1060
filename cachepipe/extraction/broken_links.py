"""Links that lead to no file in their archive. They stop only a program that reads them."""

from typing import NoReturn

from cachepipe.extraction.members import Member
from cachepipe.formats.archives.links import LinkError
from cachepipe.store import Entry, Staging

_FIELD = "broken_links"


class BrokenLink(Member):
    """A member that has a name and no bytes.

    It is kept in the extraction's record and not in its index, where it would pass for an empty
    file.
    """

    __slots__ = ("_reason",)

    def __init__(self, name: str, reason: tuple[str, str, str]) -> None:
        """`reason` is the arguments of its `LinkError`."""
        self.name, self.size, self._reason = name, 0, reason

    def __repr__(self) -> str:
        return f"<Member {self.name!r}: a broken link>"

    def __cachepipe_key__(self) -> object:
        return ("broken link", self.name)

    def read(self) -> NoReturn:
        raise LinkError(*self._reason)

    def open(self) -> NoReturn:
        self.read()

    @property
    def path(self) -> NoReturn:
        self.read()


def note_broken_link(staging: Staging, path: str, error: LinkError) -> None:
    staging.meta.setdefault(_FIELD, {})[path] = [error.name, error.problem]


def broken_links_in(extraction: Entry) -> list[BrokenLink]:
    noted = extraction.meta.get(_FIELD, {})
    return [BrokenLink(path, (extraction.name, name, why)) for path, (name, why) in noted.items()]
