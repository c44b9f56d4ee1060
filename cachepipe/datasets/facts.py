"""What the catalog knows of a dataset without touching it."""

from collections.abc import Mapping
from typing import NamedTuple


class File(NamedTuple):
    """One file to download. `repack` holds the same members under another name and digest."""

    name: str
    url: str
    digest: str | None
    size: int | None = None
    mirrors: tuple[str, ...] = ()
    repack: "File | None" = None

    @property
    def packings(self) -> tuple["File", ...]:
        return (self, self.repack) if self.repack else (self,)


class Facts(NamedTuple):
    """Row counts and files are those of the constructor's default arguments."""

    name: str
    summary: str
    homepage: str
    columns: tuple[str, ...]
    rows: Mapping[str, int | None]
    files: tuple[File, ...]
    real_splits: tuple[str, ...] = ()  # checked on the pinned files; all are checked on samples
    has_living_url: bool = True
    takes_split: bool = True  # False where the constructor has no `split` argument
    unlabelled: tuple[str, ...] = ()  # the splits that lack the "label" column

    @property
    def splits(self) -> tuple[str, ...]:
        return tuple(self.rows)

    @property
    def checked(self) -> str:
        """How the parser was checked, in words for a table."""
        if self.real_splits == self.splits:
            return "real files"
        if self.real_splits:
            return f"real files ({', '.join(self.real_splits)})"
        return "samples only"

    def columns_of(self, split: str) -> tuple[str, ...]:
        if split in self.unlabelled:
            return tuple(column for column in self.columns if column != "label")
        return self.columns


def file_at(url: str, digest: str | None, size: int | None = None, *mirrors: str) -> File:
    return File(url.rpartition("/")[2], url, digest, size, mirrors)


def on_drive(file_id: str) -> str:
    return f"https://drive.google.com/uc?export=download&id={file_id}"
